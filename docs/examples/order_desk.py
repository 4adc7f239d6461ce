"""An order desk with no language model: a caller starts, corrects and cancels returns."""

import asyncio
import json
import re
import tempfile
import threading
from dataclasses import dataclass, field

from vfs_actions import ActionContext, ActionError, Input, Output, Toolkit, action
from vfs_actions.tasks import (
    Agent,
    AgentBackend,
    AgentContext,
    Conversation,
    Report,
    Signal,
    request_clarification,
    start_task,
    stop,
    supersede_task,
)
from vfs_core import Registry

ORDERS = {"alice": {"1001": "kettle", "1002": "lamp", "1003": "rug"}, "bob": {"2001": "desk"}}


@dataclass
class Session:
    """The host's own data about this phone call. Nothing that the caller says can change it."""

    signed_in_as: str
    #: These simulate a slow shipping carrier, so that the script controls when a request finishes.
    carrier_called: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(0))
    carrier_answers: threading.Event = field(default_factory=threading.Event)
    emails: list[str] = field(default_factory=list)


class ReturnOrder(Input):
    order: int


class ReturnFiled(Output):
    order: int
    item: str


@action(mutates=True)
def request_return(params: ReturnOrder, context: AgentContext) -> ReturnFiled:
    """File a return request for one of the customer's orders."""
    session = context.deps
    if session.signed_in_as != context.tenant:
        raise ActionError("access_denied", "Please sign in to this account first.")
    if not context.fs.exists(f"orders/{params.order}.json"):
        raise ActionError("not_found", f"You have no order {params.order}.")
    item = json.loads(context.fs.read(f"orders/{params.order}.json"))["item"]
    context.fs.write(f"returns/{params.order}.json", json.dumps({"item": item}), overwrite=False)

    session.carrier_called.release()
    session.carrier_answers.wait(30)
    context.on_success(lambda: session.emails.append(f"Your label for the {item}"))
    return ReturnFiled(text=f"The {item} can go back.", order=params.order, item=item)


order_desk = Agent("order-desk", {"order.return": request_return, "order.stop": stop})


class LastOrderNumber:
    """A policy: the last order number spoken starts a return, or corrects the open one."""

    def interpret(self, snapshot, trigger):
        numbers = re.findall(r"\b\d{4}\b", snapshot.transcripts[-1].text)
        if snapshot.delegations and numbers:
            return [start_task(snapshot.delegations[0].id, int(numbers[-1]))]
        if snapshot.delegations:
            return [request_clarification("Which order is it?", snapshot.delegations[0].id)]
        if snapshot.open_tasks and numbers:
            task = snapshot.open_tasks[-1]
            return [supersede_task(task.id, task.revision, int(numbers[-1]))]
        return []


def backend_for(context):
    return AgentBackend(
        order_desk,
        context,
        result=Report.of,
        signal=lambda request: Signal("order.return", {"order": request.input}),
        cancel_signal=lambda request: Signal("order.stop"),
    )


async def say(conversation, text, *, delegate=False):
    """Pass on the caller's words, and return the handle of the request they started, if any."""
    print(f"caller: {text}")
    verdicts = await conversation.hear(text)
    if delegate:
        verdicts = await conversation.delegate()
    for verdict in verdicts:
        if isinstance(verdict.decision, request_clarification):
            print(f"desk:   {verdict.decision.question}")
    return verdicts[0].handle if verdicts else None


def announce(outcome):
    print(f"desk:   {outcome.summary} [{outcome.status}, revision {outcome.task_revision}]")
    return outcome.status


async def call(registry):
    session = Session(signed_in_as="alice")
    context = ActionContext("customer", registry=registry, tenant="alice", deps=session)
    fs = registry.get("customer", tenant="alice")

    async def in_flight():
        assert await asyncio.to_thread(session.carrier_called.acquire, timeout=30)

    async with backend_for(context) as backend:
        conversation = Conversation(backend, LastOrderNumber())

        assert await say(conversation, "I want to send something back.", delegate=True) is None
        mistaken = await say(conversation, "Order 1001.")
        await in_flight()
        await say(conversation, "No, sorry, 1002.")
        await in_flight()
        session.carrier_answers.set()
        assert announce(await conversation.result(mistaken.request.task_id)) == "completed"
        assert (await mistaken).status == "superseded"

        session.carrier_answers = threading.Event()
        regretted = await say(conversation, "And 1003 as well.", delegate=True)
        await in_flight()
        print("caller: Stop, I will keep that one.")
        assert await conversation.cancel(regretted.request.task_id) == "requested"
        assert announce(await regretted) == "cancelled"
        session.carrier_answers.set()

        someone_elses = await say(conversation, "And 2001.", delegate=True)
        assert announce(await someone_elses) == "failed"

    stranger = ActionContext("customer", registry=registry, tenant="bob", deps=session)
    async with backend_for(stranger) as backend:
        assert "sign in" in (await backend.submit(2001)).error

    returns = [entry.path for entry in fs.glob("returns/*")]
    print(f"\nfiles: {returns}\nemails: {session.emails}")
    assert returns == ["returns/1002.json"]
    assert session.emails == ["Your label for the lamp"]

    print(Toolkit().undo_all(context).text)
    assert not fs.exists("returns")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        customers = Registry.from_dict(
            {"filesystems": {"customer": {"url": f"{folder}/{{tenant}}"}}}
        )
        for customer, orders in ORDERS.items():
            files = {f"orders/{n}.json": json.dumps({"item": item}) for n, item in orders.items()}
            customers.get("customer", tenant=customer).write_many(files)
        asyncio.run(call(customers))
