"""Running actions: the `Toolkit`, the `Call`, previews and the audit trail."""
