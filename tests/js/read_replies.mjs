// Gives recorded replies to the official JS client's transports, and prints what each gave the application.
import { json } from "node:stream/consumers";
import { setImmediate } from "node:timers/promises";
import { SendMessageRequest, StreamResponse } from "@a2a-js/sdk";
import { JsonRpcTransportFactory, RestTransportFactory } from "@a2a-js/sdk/client";

const url = "https://agent.example";
const request = SendMessageRequest.fromJSON({ message: { messageId: "m", role: "ROLE_USER", parts: [{ text: "hello" }] } });
const event = (value) => ({ payload: { $case: "messageId" in value ? "message" : "task", value } });
const operations = {
  send: async (sdk) => [event(await sdk.sendMessage(request))],
  get: async (sdk) => [event(await sdk.getTask({ id: "t-1" }))],
  list: async (sdk) => (await sdk.listTasks({ includeArtifacts: true })).tasks.map(event),
  stream: (sdk) => sdk.sendMessageStream(request),
  subscribe: (sdk) => sdk.resubscribeTask({ id: "t-1" }),
};

function response({ status, contentType, chunks, breaks }) {
  if (breaks && !chunks.length) throw new Error("our client raised");
  const body = new ReadableStream({
    async pull(controller) {
      if (chunks.length) return controller.enqueue(Buffer.from(chunks.shift(), "base64"));
      if (!breaks) return controller.close();
      await setImmediate(); // an error discards what the SDK has yet to read
      controller.error(new Error("our client raised"));
    },
  });
  return new Response(status === 204 ? null : body, { status, headers: { "Content-Type": contentType } });
}

async function read(job) {
  const [protocolVersion, binding] = job.dialect.split("-");
  const Factory = binding === "rest" ? RestTransportFactory : JsonRpcTransportFactory;
  const factory = new Factory({ legacyCompat: { enabled: true }, fetchImpl: async () => response(job) });
  const sdk = await factory.create(url, { supportedInterfaces: [{ url, protocolBinding: factory.protocolName, protocolVersion }] });
  const events = [];
  let raised = null;
  try {
    for await (const each of await operations[job.operation](sdk)) events.push(each);
  } catch (error) {
    raised = String(error);
  }
  return { events: events.map(StreamResponse.toJSON), raised };
}

console.error = () => {}; // the SDK logs each event that it cannot parse
const readings = [];
for (const job of await json(process.stdin)) readings.push(await read(job));
console.log(JSON.stringify(readings));
