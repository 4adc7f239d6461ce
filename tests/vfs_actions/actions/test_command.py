"""`run_command`: its answer, and how its changes are approved, applied and undone."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.stores.trees import contents
from tests.vfs_actions.sandbox.methods import CONFINING, SYSTEM_PYTHON, Shell, sandbox_by
from vfs_actions import Input, Preview, RunningContext, Toolkit, action
from vfs_core import ConfigError, Filesystem, MemoryAdapter, open_filesystem

#: A run's home is kept between its commands, and is no part of any draft.
COUNTED = "echo ran >> ~/runs; "


def runs(shell):
    return int(
        shell.toolkit.land("run_command", {"command": "cat ~/runs | wc -l"}, shell.context)
        .data["output"]
        .split()[-1]
    )


@pytest.fixture
def files():
    fs = open_filesystem("memory://")
    fs.write_many({"a.txt": "one\n", "src/b.txt": "two\n"})
    return fs


def test_only_a_sandbox_enables_it():
    assert "run_command" not in Toolkit(allow="all").actions
    with pytest.raises(ConfigError, match="commands=Sandbox"):
        Toolkit(allow=["run_command"])
    with pytest.raises(ConfigError, match="takes a Sandbox"):
        Toolkit(commands=True)
    for provider in ("openai", "anthropic", "mcp"):
        assert "run_command" in str(Toolkit(commands=sandbox_by()).schemas(provider, strict=True))


def test_changes_are_listed_applied_and_undone_on_any_store(fs):
    fs.write_many({"a.txt": "one\n", "src/b.txt": "two\n", "old.txt": "3", ".env": "kept"})
    before, shell = contents(fs), Shell(fs)
    result = shell(
        "sed -i.bak s/two/2/ b.txt; rm b.txt.bak ../old.txt; mv ../a.txt .; echo x > ../.env;"
        " echo out; echo err >&2; exit 3",
        cwd="src",
    )
    assert result.text == (
        "Exit code 3. Changed 4 paths:\n  moved a.txt to src/a.txt\n  deleted old.txt\n"
        "  modified src/b.txt\nNot saved, since hidden paths and links out of the root never are:"
        " '.env'.\nOutput:\nout\nerr\n"
    )
    assert (result.data["exit_code"], result.data["output"]) == (3, "out\nerr\n")
    assert contents(fs) == {".env": b"kept", "src/a.txt": b"one\n", "src/b.txt": b"2\n"}
    shell.output("true")
    assert shell.toolkit.run("undo", {}, shell.context).ok and contents(fs) == before
    assert shell.output("cat a.txt src/b.txt") == "one\ntwo\n"


@pytest.mark.parametrize("allow", ["read", ["edit_file"], "write on a read-only view"])
def test_without_the_write_group_changes_are_dropped(files, allow):
    shell = Shell(files.read_only()) if "view" in allow else Shell(files, allow=allow)
    result = shell("rm a.txt; echo ran")
    assert "Dropped its changes to 1 path" in result.text and result.data["output"] == "ran\n"
    assert shell.output("cat a.txt") == "one\n"


def test_views_refuse_the_whole_change_and_the_output_is_still_told(files):
    shell = Shell(files, protect=["a.txt"])
    result = shell("echo x | tee a.txt new.txt")
    assert result.error.code == "access_denied" and result.text.endswith("with:\nx\n")
    assert shell.output("ls; cat a.txt") == "a.txt\nsrc\none\n"


def test_build_products_stay_for_later_commands_and_are_no_change(files):
    files.write(".gitignore", "build/\n")
    shell = Shell(files)
    assert shell("mkdir build; echo 1 > build/out; echo 2 > new.txt").data["changed"] == 1
    assert shell.output("cat out", cwd="build") == "1\n" and not files.exists("build")


def test_a_link_to_an_absolute_path_in_the_root_lands_as_a_relative_one(tmp_path):
    (tmp_path / "theirs").symlink_to(tmp_path / "a.txt")
    (shell := Shell(tmp_path)).fs.write_many({"a.txt": "one\n", "src/b.txt": "two\n"})
    result = shell("ln -sf $PWD/a.txt src/b.txt; ln -s /usr out")
    assert (result.data["changed"], result.data["not_saved"]) == (1, ["out"])
    assert shell.fs.read_link("src/b.txt") == "../a.txt" and not shell.fs.exists("out")


@pytest.mark.parametrize("edited", ["src/b.txt", "a.txt"])
def test_a_persons_edit_during_a_command_survives(fs, edited, tmp_path):
    fs.write_many({"a.txt": "one\n", "src/b.txt": "two\n"})
    shell = Shell(fs, sandbox_by(directory=tmp_path))
    command = "echo agent > a.txt; touch ~/begun; until [ -e ~/go ]; do sleep 0.01; done"
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(shell, command)
        while not (begun := list(tmp_path.glob("*/home/begun"))):
            assert not running.done()
            time.sleep(0.01)
        fs.write_many({edited: "person\n", "new.txt": "person\n"})
        begun[0].with_name("go").touch()
    if edited == "a.txt":
        assert running.result().error.code == "conflict"
    else:
        assert fs.read("a.txt") == b"agent\n"
    assert shell.toolkit.undo_all(shell.context).ok
    assert fs.read(edited) == fs.read("new.txt") == b"person\n"


def test_commands_of_one_run_take_turns(files):
    shell = Shell(files)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(shell, ["echo x >> a.txt"] * 4))
    assert all(result.ok for result in results) and files.read("a.txt").count(b"x") == 4


@pytest.mark.parametrize("allow", ["read", "write"])
def test_paging_never_runs_it_again(files, allow):
    shell, command = Shell(files, allow=allow, max_chars=500), COUNTED + "seq 400"
    pages = [shell(command)]
    while cursor := pages[-1].data["next_cursor"]:
        pages.append(shell(command, cursor=cursor))
    assert "".join(page.data["output"] for page in pages).split() == list(map(str, range(1, 401)))
    assert "\n399\n400\n" in pages[0].text
    assert len(pages) > 3 and all(len(page.text) <= 500 for page in pages) and runs(shell) == 1
    replica = Shell(files, allow=allow, max_chars=500)
    assert replica(command, cursor=pages[0].data["next_cursor"]).error.code == "not_found"


@pytest.mark.parametrize("answer", [True, False])
def test_confined_and_offline_it_runs_once_and_its_diff_is_approved(files, answer):
    asked = []
    shell = Shell(files, approve=lambda preview: asked.append(preview) or answer)
    command = f"{COUNTED}: {'x' * 200}; echo $RANDOM$$ | tee a.txt"
    result = shell(command)
    assert repr(command) in asked[0].text and "-one\n" in asked[0].diff
    assert result.ok is answer and runs(shell) == 1
    now = result.data["output"] if answer else "one\n"
    assert files.read("a.txt").decode() == now and (not answer or f"+{now}" in asked[0].diff)
    # There is nothing to approve in a command that changes nothing.
    assert shell.output("cat a.txt") == now and len(asked) == 1


@pytest.mark.parametrize("by", ["prepare", "dry_run", "prepare without history"])
def test_a_preview_that_is_approved_later_lands_without_a_second_run(files, by):
    if "without" in by:
        (files := Filesystem(MemoryAdapter(), history=False)).write("a.txt", "one\n")
    shell = Shell(files, undo="without" not in by)
    arguments = {"command": COUNTED + "echo $RANDOM$RANDOM | tee a.txt"}
    call = "run_command", arguments, shell.context
    toolkit = shell.toolkit
    preview = (
        toolkit.prepare(*call) if by != "dry_run" else toolkit.run(*call, dry_run=True).preview
    )
    assert files.read("a.txt") == b"one\n"
    result = toolkit.land(*call, if_preview=preview.digest)
    assert f"+{result.data['output']}" in preview.diff and runs(shell) == 1
    assert files.read("a.txt").decode() == result.data["output"]


def test_a_preview_that_is_gone_is_not_made_again(files):
    shell, replica = Shell(files), Shell(files)
    call = "run_command", {"command": COUNTED + "rm a.txt"}, shell.context
    digest = shell.toolkit.run(*call, dry_run=True).preview.digest
    replica.context = shell.context
    assert replica.toolkit.land(*call, if_preview=digest).error.code == "conflict"
    assert runs(replica) == 0 and files.exists("a.txt")
    assert replica.toolkit.land(*call, if_preview=shell.toolkit.prepare(*call).digest).ok
    assert runs(replica) == 0 and not files.exists("a.txt")


@pytest.mark.parametrize("options", [{"network": True}, {"method": "none"}], ids=str)
@pytest.mark.parametrize("allow", ["read", "write"])
def test_otherwise_it_is_approved_first_and_no_preview_runs_it(files, options, allow):
    answers = [True, False]
    shell = Shell(files, sandbox_by(**options), allow=allow, approve=lambda _: answers.pop())
    toolkit, command = shell.toolkit, COUNTED + "rm -f a.txt"
    call = "run_command", {"command": command}, shell.context
    assert "has not run yet" in toolkit.run(*call, dry_run=True).text
    assert isinstance(preview := toolkit.prepare(*call), Preview) and not preview.has_run
    assert shell(command).error.code == "not_approved"
    other = "run_command", {"command": COUNTED}, shell.context
    assert toolkit.land(*other, if_preview=preview.digest).error.code == "conflict"
    assert runs(shell) == 0
    assert shell(command).ok and runs(shell) == 1 and files.exists("a.txt") == (allow == "read")
    assert toolkit.land(*call, if_preview=preview.digest).ok and runs(shell) == 2
    # The same command can be approved again.
    assert toolkit.land(*call, if_preview=toolkit.prepare(*call).digest).ok and runs(shell) == 3


@pytest.mark.parametrize("network", [False, True])
def test_a_request_id_runs_it_once(files, network):
    shell = Shell(files, sandbox_by(network=network), approve=lambda _: True)
    call = "run_command", {"command": COUNTED + "echo $RANDOM"}, shell.context
    first, second = (shell.toolkit.run(*call, request_id="1") for _ in range(2))
    assert second.replayed and second.data == first.data and runs(shell) == 1


@pytest.mark.parametrize("network", [False, True])
def test_an_action_may_run_a_command_only_if_its_preview_could(files, network):
    @action(mutates=True)
    def tidy(params: Input, context: RunningContext) -> str:
        "Tidy up."
        return shell.toolkit.run("run_command", {"command": "rm a.txt"}, context).text

    shell = Shell(files, sandbox_by(network=network), extra=[tidy], approve=lambda _: True)
    result = shell.toolkit.run("tidy", {}, shell.context)
    assert ("cannot run inside an action" in result.text) == files.exists("a.txt") == network


@pytest.mark.parametrize(
    "arguments, code",
    [
        ({"command": ""}, "invalid_arguments"),
        ({"command": "echo \0"}, "invalid_arguments"),
        ({"command": "echo \ud800"}, "invalid_arguments"),
        ({"command": ":" + " " * 140_000}, "invalid_arguments"),
        ({"command": "true", "timeout": 0}, "invalid_arguments"),
        ({"command": "true", "cwd": "../"}, "invalid_path"),
        ({"command": "true", "cwd": "missing"}, "not_found"),
        ({"command": "true", "cwd": "a.txt"}, "not_directory"),
    ],
    ids=range(8),
)
def test_bad_arguments(files, arguments, code):
    assert Shell(files)(**arguments).error.code == code


def test_the_longest_command_and_odd_bytes_work(files):
    shell = Shell(files)
    assert shell.output("echo ok".ljust(131_071)) == "ok\n"
    result = shell(r"printf 'a\377é'; touch $'new\nline' $'bad\377'; kill -9 $$")
    assert (result.data["output"], result.data["exit_code"]) == ("a\ufffdé", 137)
    assert 'added "new\\nline"' in result.text and result.text.encode()


def test_a_warm_command_on_s3_lists_and_reads_no_file(open_proxied):
    fs, proxy = open_proxied("minio")
    fs.write_many({f"d{n}/file.txt": "x" for n in range(5)})
    shell = Shell(fs, allow="read")
    shell.output("true")
    with proxy.counting() as requests:
        shell.output("cat d*/*")
    assert requests == ["ListObjectsV2"]


def test_no_kind_of_change_is_missed_after_a_command_that_only_read(files):
    shell = Shell(files)
    through_memory = "import mmap; f = open('src/b.txt', 'r+b'); mmap.mmap(f.fileno(), 0)[0] = 84"
    for command in (
        f'{SYSTEM_PYTHON} -S -c "{through_memory}"',
        "mkdir -p new/deep",
        "echo 1 > new/deep/file",
        "echo 2 >> new/deep/file",
        "mv new moved",
        "rm moved/deep/file",
        "echo 3 > brought/in/later.txt",
    ):
        assert shell("true").data["changed"] == 0
        assert shell(command).data["changed"], command
        files.write("brought/in/later.txt", "")


#: Reading first maps the page, and then tmpfs does not notice the write.
THROUGH_MMAP = (
    f"{SYSTEM_PYTHON} -S -c \"import mmap; f = open('a.txt', 'r+b');"
    ' m = mmap.mmap(f.fileno(), 0); m[0] = m[0] + 1"'
)


@pytest.mark.parametrize("method", [*CONFINING, "none"])
def test_a_write_through_a_hard_link_is_not_missed(files, method):
    shell = Shell(files, sandbox_by(method))
    shell.output("mkdir node_modules .vfs")
    places = ["", "node_modules/", ".vfs/", *["$HOME/"] * (method != "bubblewrap")]
    for place in places:
        assert shell("true").data["changed"] == 0
        command = f"ln a.txt {place}link && echo x >> {place}link && rm {place}link"
        assert shell(command).data["changed"] == 1, place
    shell.output("ln a.txt node_modules/kept")
    shell.output("echo x >> node_modules/kept")
    assert files.read_text("a.txt") == "one\n" + "x\n" * (len(places) + 1)


@pytest.mark.parametrize("method", [CONFINING[0], "none"])
def test_a_write_through_mmap_is_not_missed_on_tmpfs(files, method, in_memory):
    shell = Shell(files, sandbox_by(method, directory=in_memory))
    shell.output("true")
    assert shell(THROUGH_MMAP).data["changed"] == 1
    assert files.read("a.txt") == b"pne\n"


def test_a_change_after_more_events_than_the_kernel_queues_is_not_missed(files):
    shell = Shell(files)
    shell.output("mkdir node_modules")
    flood = "for i in $(seq 9000); do : > node_modules/a; : > node_modules/b; done"
    shell.output(f"{flood}; mkdir new; echo x >> a.txt")
    assert files.read("a.txt") == b"one\nx\n"
    assert shell("true").data["changed"] == 0
    assert shell("echo 1 > new/file").data["changed"] == 1


def test_commands_see_what_others_did_in_a_watched_folder(tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old/a").write_text("1")
    shell = Shell(open_filesystem(tmp_path, watch=True, durable=False))
    assert shell.output("cat old/a") == "1"
    (tmp_path / "old").rename(tmp_path / "new")
    (tmp_path / "new/.env").write_text("secret")
    assert shell.output("find . -type f") == "./new/a\n"
    preview = shell.toolkit.prepare("run_command", {"command": "echo 3 > new/a"}, shell.context)
    assert preview.changes and shell.output("cat new/a") == "1"
    (tmp_path / "new/a").write_text("2")
    assert shell.output("cat new/a; rm new/a") == "2"
    assert shell.toolkit.undo_all(shell.context).ok
    assert shell.output("cat new/a") == "2"


def test_the_model_is_told_when_what_replaced_a_file_is_not_saved(open_store):
    (fs := open_store("s3")).write_many({".gitignore": "*.gz\n", "a": "1", "b": "2", "c": "3"})
    shell = Shell(fs)
    assert shell("echo > old.gz").data["not_saved"] == []
    time.sleep(0.02)  # For the clock that stamps files.
    result = shell("gzip a; ln -sf c b")
    assert result.data["not_saved"] == ["a.gz", "b"] and "'a.gz', 'b'." in result.text


def test_the_model_is_told_that_a_new_repository_is_not_saved(files):
    assert Shell(files)("mkdir .git; echo > .git/HEAD").data["not_saved"] == [".git"]


def test_a_file_that_the_command_could_not_be_given_is_named():
    fs, too_long_for_a_disk = open_filesystem("memory://"), "n" * 300
    fs.write_many({"a": "1", too_long_for_a_disk: "2"})
    result = Shell(fs)("ls")
    assert result.data["output"] == "a\n"
    assert "could not be read or copied: 'nnn" in result.text
    assert fs.read(too_long_for_a_disk) == b"2"
