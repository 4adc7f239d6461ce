"""Following an action's cursors, as a model would."""

import vfs_actions


def pages(fs, name, *, replicas=False, options=None, **arguments):
    """Every page of an answer. With `replicas`, each comes from a toolkit that saw no other."""
    options = options or {}
    toolkit, context = vfs_actions.Toolkit(**options), vfs_actions.ActionContext(filesystem=fs)
    results, cursors = [], set()
    while True:
        result = toolkit.run(name, arguments, context)
        assert result.ok, result.text
        assert len(result.text) <= options.get("max_chars", 20_000)
        results.append(result)
        cursor = result.data["next_cursor"]
        if cursor is None:
            assert "[Cut." not in result.text
            return results
        assert cursor in result.text
        assert cursor not in cursors
        cursors.add(cursor)
        arguments = arguments | {"cursor": cursor}
        if replicas:
            toolkit = vfs_actions.Toolkit(**options)
            context = vfs_actions.ActionContext(filesystem=fs)


def joined(results, field):
    values = [result.data[field] for result in results]
    return "".join(values) if isinstance(values[0], str) else [x for v in values for x in v]


def matches(fs, pattern, **arguments):
    found = joined(pages(fs, "grep", pattern=pattern, **arguments), "matches")
    return [(match["path"], match["line"], match["text"]) for match in found]


def globbed(fs, pattern, **arguments):
    return joined(pages(fs, "glob", pattern=pattern, **arguments), "paths")
