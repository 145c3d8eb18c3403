// Calls every interface of an agent with the official JS client, and prints what it got as one JSON line each.
import { randomUUID } from "node:crypto";
import { SendMessageRequest, Task } from "@a2a-js/sdk";
import { ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory, RestTransportFactory } from "@a2a-js/sdk/client";

const [base, text, metadata = "null"] = process.argv.slice(2);
const options = { legacyCompat: { enabled: true } };
const card = await new DefaultAgentCardResolver().resolve(base);
const factory = new ClientFactory({ transports: [new JsonRpcTransportFactory(options), new RestTransportFactory(options)] });
const request = () => SendMessageRequest.fromJSON({ message: { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }], metadata: JSON.parse(metadata) } });

for (const offered of card.supportedInterfaces) {
  const client = await factory.createFromAgentCard({ ...card, supportedInterfaces: [offered] });
  const sent = Task.toJSON(await client.sendMessage(request()));
  let last;
  for await (const event of client.sendMessageStream(request())) last = event.payload.value;
  const fetched = Task.toJSON(await client.getTask({ id: last.taskId }));
  console.log(JSON.stringify({ offered, sent, streamed: last.metadata["signed-receipts/v1"], fetched }));
}
