"""A rename in 20 files, as a model does it over MCP."""

from tests.stores.trees import contents
from tests.vfs_actions.integrations.test_mcp import Person, talk
from vfs_actions import ActionContext, Toolkit
from vfs_actions.integrations.mcp import create_server
from vfs_core import open_filesystem


def project(name):
    source = f"from users import {name}, get_user_id\n\nprint({name}(get_user_id()))  # Grüße\n"
    return {
        f"src/part{n % 4}/module{n}.py": source.replace("\n", "\r\n" if n % 2 else "\n").encode(
            ["utf-8", "utf-8-sig", "utf-16"][n % 3]
        )
        for n in range(20)
    }


def test_a_rename_in_20_files_takes_2_calls_and_1_approval(tmp_path):
    fs, events, person = open_filesystem(tmp_path, durable=False), [], Person("accept")
    fs.write_many(project("get_user"))
    toolkit, context = Toolkit(allow="write", on_event=events.append), ActionContext(fs)

    async def rename(client):
        found = await client.call_tool("grep", {"pattern": r"\bget_user\b", "files_only": True})
        assert len(found.structured_content["paths"]) == 20
        change = {"glob": "*.py", "old_text": "get_user", "new_text": "find_user"}
        return await client.call_tool("replace_text", change | {"whole_word": True})

    done = talk(create_server(toolkit, context, confirm=True), "2025-11-25", rename, person)
    assert done.content[0].text.startswith("Made 40 replacements in 20 files")
    assert (len(events), len(person.questions)) == (2, 1)
    assert contents(fs) == project("find_user")
    assert toolkit.undo_all(context).ok and contents(fs) == project("get_user")
