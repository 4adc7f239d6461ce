"""The gitignore lines that a toolkit hides unless `default_hide` is off."""

from __future__ import annotations

from vfs_core.patterns import VERSION_CONTROL

# None ends in "/", since any may be a link.
_PLACES = (
    *(".ssh", ".aws", ".azure", ".gnupg"),
    *(
        "**/.config/gcloud",
        "**/.docker/config.json*",
        "**/.kube/config*",
        "**/.streamlit/secrets.toml",
    ),
)
# These end in a wildcard, so they match most backups as they are.
_FAMILIES = (".env[._-]*", ".envrc.*", "id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*")
_FILES = (
    *("*.env", ".envrc", ".netrc", ".npmrc", ".pypirc", ".pgpass", ".my.cnf", ".htpasswd"),
    *(".git-credentials", ".vault-token", ".s3cfg", "*credentials.json", "*.tfstate"),
    *("_netrc", ".dockercfg", ".dev.vars", "kubeconfig", "client_secret*.json"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore"),
)
# What editors, merge tools and people add to the name of a copy. A model can read through gzip.
_BACKUPS = ("~", ".~*~", ".sw?", ".bak*", ".backup", ".old", ".orig", ".save*", ".gz")
_TEMPLATES = ("example", "sample", "template")
_PUBLIC = (
    *("id_*.pub", "*[._-]pub.pem", "pubkey.pem", "cacert.pem", "chain.pem", "fullchain.pem"),
    *("public.pem", "*[._-]public.pem", "*public[_-]key.pem", "public.key", "*[._-]public.key"),
)

DEFAULT_HIDDEN = (
    *VERSION_CONTROL,
    *_PLACES,
    *_FAMILIES,
    *(name + ending for name in _FILES for ending in ("", *_BACKUPS)),
    # Emacs puts `#` around the name, and Vim puts a dot before it unless it has one.
    *(rf"\#{name}#" for name in (*_FAMILIES, *_FILES)),
    *(f".{name}.sw?" for name in _FAMILIES if not name.startswith(".")),
    *(f"!.env*[._-]{word}" for word in (*_TEMPLATES, "dist", "tmpl", "tpl")),
    *(f"!{start}{word}.env" for word in _TEMPLATES for start in ("", "*[._-]")),
    *(f"!{name}" for name in _PUBLIC),
)
