// Waits for an action's approval with the official JS client, in each dialect and each manner.
// It prints a JSON line with each approval link, and one with each end.
import { randomUUID } from "node:crypto";
import { setTimeout } from "node:timers/promises";
import { SendMessageRequest, Task, TaskState } from "@a2a-js/sdk";
import { ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory, RestTransportFactory } from "@a2a-js/sdk/client";

const [base] = process.argv.slice(2);
const options = { legacyCompat: { enabled: true } };
const card = await new DefaultAgentCardResolver().resolve(base);
const factory = new ClientFactory({ transports: [new JsonRpcTransportFactory(options), new RestTransportFactory(options)] });
const print = (value) => console.log(JSON.stringify(value));
const showLink = (task) => print(Task.toJSON(task).status.message.parts[1].data);
const isOpen = ({ status }) => [TaskState.TASK_STATE_AUTH_REQUIRED, TaskState.TASK_STATE_WORKING].includes(status.state);

const manners = {
  async poll(client, request) {
    let task = await client.sendMessage(request);
    showLink(task);
    while (isOpen(task)) task = await setTimeout(50).then(() => client.getTask({ id: task.id }));
    return task;
  },
  async stream(client, request) {
    return lastOf(client.sendMessageStream(request));
  },
  async subscribe(client, request) {
    return lastOf(client.resubscribeTask({ id: (await client.sendMessage(request)).id }));
  },
  async cancel(client, request) {
    return client.cancelTask({ id: (await client.sendMessage(request)).id });
  },
};

async function lastOf(events) {
  let last;
  for await (const { payload } of events) {
    if (!last) showLink(payload.value);
    last = payload.value;
  }
  return last;
}

async function wait(protocolVersion, protocolBinding, manner) {
  const offered = { protocolVersion, protocolBinding, url: protocolBinding === "JSONRPC" ? `${base}/rpc` : base };
  const client = await factory.createFromAgentCard({ ...card, supportedInterfaces: [offered] });
  const parts = [{ data: { type: "refund", payload: { order: randomUUID(), cents: 1250 } } }];
  const message = { messageId: randomUUID(), role: "ROLE_USER", parts, metadata: { "human-seal/wait": true } };
  const last = await manners[manner](client, SendMessageRequest.fromJSON({ message }));
  const task = Task.toJSON(await client.getTask({ id: last.taskId ?? last.id }));
  print({ manner, state: TaskState[last.status.state], receipt: last.metadata["signed-receipts/v1"], task });
}

const each = (values, work) => Promise.all(values.map(work));
await each(["1.0", "0.3"], (version) =>
  each(["JSONRPC", "HTTP+JSON"], (binding) => each(Object.keys(manners), (manner) => wait(version, binding, manner))),
);
