"""The life of a call, with no socket, clock or event loop. needs.py lists what a call can ask of the runtime.

Here is one request, file by file. A caller sends a message to an aiohttp agent, which answers with a finished task.

1. adapters/httpx.py shows the outgoing request to runtime/client.py. That finds the A2A call with wire/own_calls.py,
   and opens a `ClientCall`, which remembers the message.
2. At the agent, adapters/aiohttp/server.py hands the request to runtime/server.py. runtime/incoming.py reads as much of
   the body as it must, and wire/calls.py tells which operation it is, in which dialect.
3. `ServerCall.admit` has core/admission.py judge any receipts that came with the request, and takes the message's
   digest. Then the agent's handler runs.
4. runtime/task_exchange.py holds the reply until it is whole, or cuts a stream into frames with wire/sse.py.
   wire/events.py finds the task in it.
5. `ServerCall.receive` folds the task with wire/digests.py. The task has ended, so core/issuing.py yields `Sign` and
   then `Keep`. runtime/driver.py takes each need to the runtime, which signs with signing/identity.py and waits for the
   commit in ledger/writer.py.
6. wire/splice.py puts the receipt into the agent's own bytes, so unknown members, number spellings and order survive.
7. Back at the caller, runtime/replies.py holds the reply, and wire/replies.py finds its events. core/client.py folds
   them, yields `Verify` for the numbered checks in verify/verifier.py, and compares the receipt with the task and the
   message in verify/binding.py. Its last need, `Deliver`, raises unless the verdict is accepted.

The proxy takes steps 2 to 6 from proxy/relay.py. A gated proxy is given a guard, seal/gate/guard.py, which sees each
request first. A signed push goes through step 5 from push.py.
"""
