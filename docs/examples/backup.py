"""Plain storage: back a folder up to S3 with history, and get an old version back.

It needs a bucket `my-bucket`, and creates the folder `reports` in the current directory.
"""

from vfs_core import mirror, open_filesystem

reports = open_filesystem("reports", create=True)
backup = open_filesystem("s3://my-bucket/reports")


def back_up(message):
    for change in mirror(reports, backup, delete=True):
        print(change.kind, change.path)
    return backup.commit(message)


reports.write_many({"2026/q1.csv": "north,12\n", "2026/q2.csv": "north,15\n"})
monday = back_up("Monday")

reports.write("2026/q1.csv", "overwritten by mistake\n")
reports.delete("2026/q2.csv")
back_up("Tuesday")

mirror(backup.at(monday), reports)
assert reports.read_text("2026/q1.csv") == "north,12\n"
assert reports.exists("2026/q2.csv")
print("restored from", monday.id)
