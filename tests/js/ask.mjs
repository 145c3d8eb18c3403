// Asks an agent with the official JS client, on each interface of its card. Prints what was shown, and any error.
import { randomUUID } from "node:crypto";
import { SendMessageRequest } from "@a2a-js/sdk";
import { ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory, RestTransportFactory } from "@a2a-js/sdk/client";

const [base, text] = process.argv.slice(2);
const options = { legacyCompat: { enabled: true } };
const card = await new DefaultAgentCardResolver().resolve(base);
const factory = new ClientFactory({ transports: [new JsonRpcTransportFactory(options), new RestTransportFactory(options)] });
const request = () => SendMessageRequest.fromJSON({ message: { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }] } });

for (const offered of card.supportedInterfaces) {
  const client = await factory.createFromAgentCard({ ...card, supportedInterfaces: [offered] });
  for (const streams of [false, true]) {
    const shown = [];
    let error = null;
    try {
      if (streams) for await (const event of client.sendMessageStream(request())) shown.push(event);
      else shown.push(await client.sendMessage(request()));
    } catch (thrown) {
      error = thrown.message;
    }
    console.log(JSON.stringify({ offered, streams, shown, error }));
  }
}
