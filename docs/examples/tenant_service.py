"""A file service for many tenants: uploads, downloads, versions, and an agent's tools.

It needs starlette and uvicorn. The workers share nothing but the bucket, so run any number:

    export TOKENS='{"secret": "acme"}' FILES_URL='s3://my-bucket/tenants/{tenant}'
    uvicorn tenant_service:app --workers 2
    curl -H 'Authorization: Bearer secret' -T report.pdf localhost:8000/files/report.pdf
"""

import json
import os
import re

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from vfs_actions import ActionContext, Toolkit
from vfs_core import Registry, VFSError

TOKENS = json.loads(os.environ.get("TOKENS", "{}"))
WORKSPACE = {
    "url": os.environ.get("FILES_URL", "s3://my-bucket/tenants/{tenant}"),
    "quota": {"max_bytes": os.environ.get("QUOTA", "1 GiB")},
    "hide": ["billing/"],
}
STATUSES = {"not_found": 404, "access_denied": 403, "already_exists": 409, "conflict": 412}
STATUSES |= {"limit": 413, "corrupt": 500, "storage": 503}
registry = Registry.from_dict({"filesystems": {"workspace": WORKSPACE}})
toolkit = Toolkit(allow="write")


def tenant_of(request):
    """Put your own login here. The tenant never comes from the path or the body."""
    token = request.headers.get("Authorization", "").removeprefix("Bearer ")
    if token not in TOKENS:
        raise HTTPException(401)
    return TOKENS[token]


def route(method, prefix, handler):
    async def endpoint(request):
        fs = await registry.aget("workspace", tenant=tenant_of(request))
        return await handler(request, fs, request.path_params["path"])

    return Route(prefix + "/{path:path}", endpoint, methods=[method])


async def saved(fs, entry):
    """Record the new version of this one file. The cost does not grow with the tenant's tree."""
    revision = await fs.commit(f"Upload {entry.path}", paths=[entry.path])
    return JSONResponse({"revision": revision.id}, 201, {"ETag": f'"{entry.version}"'})


async def upload(request, fs, path):
    entry = await fs.write_stream(
        path,
        request.stream(),
        overwrite=request.headers.get("If-None-Match") != "*",
        if_version=request.headers.get("If-Match", "").strip('"') or None,
        content_type=request.headers.get("Content-Type"),
    )
    return await saved(fs, entry)


async def start_upload(request, fs, path):
    """The browser posts this form straight to the bucket, and then calls `finish_upload`."""
    size = request.query_params.get("size", "")
    if not re.fullmatch("[0-9]{1,18}", size):
        raise HTTPException(400, "give ?size= in bytes")
    form = await fs.signed_upload(
        path, max_bytes=int(size), expires_in=600, overwrite="overwrite" in request.query_params
    )
    return JSONResponse(form._asdict())


async def finish_upload(request, fs, path):
    return await saved(fs, await fs.finish_upload(path, request.query_params.get("id")))


async def download(request, fs, path):
    if revision := request.query_params.get("revision"):
        fs = await fs.at(revision)
    entry = await fs.stat(path)
    if entry.kind != "file":
        return JSONResponse([each.sort_key async for each in fs.list_contents(path)])
    etag = f'"{entry.version}"'
    # As an attachment, a tenant's HTML cannot run as a page of this site.
    headers = {"ETag": etag, "Accept-Ranges": "bytes", "Content-Disposition": "attachment"}
    if etag in request.headers.get("If-None-Match", ""):
        return Response(status_code=304, headers=headers)
    start, end, status = 0, entry.size, 200
    asked = re.fullmatch("bytes=([0-9]{0,18})-([0-9]{0,18})", request.headers.get("Range", ""))
    if asked and any(asked.groups()) and request.headers.get("If-Range", etag) == etag:
        first, last = asked.groups()
        start = int(first) if first else max(end - int(last), 0)
        end = min(int(last) + 1, end) if first and last else end
        if start >= end:
            return Response(status_code=416, headers={"Content-Range": f"bytes */{entry.size}"})
        status, headers["Content-Range"] = 206, f"bytes {start}-{end - 1}/{entry.size}"
    headers |= {"Content-Length": str(end - start), "Content-Type": entry.content_type}
    if request.method == "HEAD":
        return Response(status_code=status, headers=headers)
    chunks = fs.read_stream(path, offset=start, length=end - start, if_version=entry.version)
    return StreamingResponse(chunks, status, headers)


async def link(request, fs, path):
    url = await fs.signed_url(path, expires_in=600, filename=path.rpartition("/")[2])
    return JSONResponse({"url": url})


async def delete(request, fs, path):
    await fs.delete(path)
    return Response(status_code=204)


async def versions(request, fs, path):
    found = await fs.list_revisions(path, limit=50, before=request.query_params.get("before"))
    return JSONResponse([{"revision": r.id, "time": r.timestamp.isoformat()} for r in found])


async def restore(request, fs, path):
    revision = await fs.rollback(request.query_params.get("revision"), path=path)
    return JSONResponse({"revision": revision.id})


async def call_tool(request, fs, name):
    context = ActionContext(filesystem="workspace", registry=registry, tenant=tenant_of(request))
    result = await toolkit.arun(name, (await request.body()).decode(errors="replace"), context)
    return JSONResponse({"ok": result.ok, "text": result.text, "undo_id": result.undo_id})


async def undo(request, fs, undo_id):
    return JSONResponse({"undo_id": await fs.undo(undo_id)})


async def failed(request, error):
    """An error names only the tenant's own path, so it is safe to show."""
    status = STATUSES.get(error.code, 400)
    if status == 409 and "If-None-Match" in request.headers:
        status = 412
    return JSONResponse({"code": error.code, "message": str(error)}, status)


app = Starlette(
    routes=[
        route("PUT", "/files", upload),
        route("GET", "/files", download),
        route("DELETE", "/files", delete),
        route("POST", "/uploads", start_upload),
        route("PUT", "/uploads", finish_upload),
        route("GET", "/links", link),
        route("GET", "/versions", versions),
        route("POST", "/versions", restore),
        route("POST", "/tools", call_tool),
        route("POST", "/undo", undo),
    ],
    exception_handlers={VFSError: failed},
)

if __name__ == "__main__":
    print(__doc__)
