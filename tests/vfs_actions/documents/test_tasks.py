"""Whole tasks over MCP, by a scripted model that knows only what the answers tell it."""

import re

from tests.stores.trees import contents
from tests.vfs_actions.documents import samples
from tests.vfs_actions.integrations.test_mcp import talk
from vfs_actions import ActionContext, Toolkit
from vfs_actions.integrations.mcp import create_server
from vfs_core import open_filesystem

CLIENTS = ("Northwind", "Contoso", "Fabrikam")


def answers_of(fs, task):
    answers = []

    async def conversation(client):
        async def call(name, **arguments):
            result = await client.call_tool(name, arguments)
            assert not result.is_error, result.content[0].text
            answers.append(result.content[0].text)
            return answers[-1]

        await task(call)

    talk(create_server(Toolkit(allow="write"), ActionContext(fs)), "2026-07-28", conversation)
    return answers


def test_twelve_office_files_are_filed_by_client_in_fourteen_calls(tmp_path):
    writers = {"docx": samples.word, "XLSX": samples.workbook, "pptx": samples.slides}
    fs, tidy = open_filesystem(tmp_path, durable=False), {}
    for number, client in enumerate(CLIENTS):
        for suffix, write in (writers | {"pdf": samples.pdf}).items():
            name, data = f"Untitled ({number}).{suffix}", write(f"Client {client}")
            fs.write(f"inbox/{name}", data)
            tidy[f"{client}/{name}"] = data

    async def task(call):
        listed = await call("list_contents", path="inbox")
        found = await call("grep", pattern=r"Client \w+", path="inbox")
        for path in re.findall(r"^inbox/[^\t]+", listed, re.MULTILINE):
            client = re.search(r"Client (\w+)", found[found.index(path) :])[1]
            await call("move_file", source=path, destination=path.replace("inbox", client))

    assert len(answers_of(fs, task)) == 14
    assert {path: data for path, data in contents(fs).items() if data is not None} == tidy


def test_the_errors_in_a_log_are_counted_in_one_call(tmp_path):
    fs, levels = open_filesystem(tmp_path, durable=False), ["INFO"] * 7 + ["ERROR", "ERRORS=0"]
    fs.write("app.log", "".join(f"12:00:00 {levels[n % 9]} job {n}\n" for n in range(90_000)))

    async def task(call):
        await call("grep", pattern="ERROR", whole_word=True, count=True)

    assert answers_of(fs, task) == ["10,000 matching lines in all.\n10000\tapp.log"]
