// A real OpenID provider over TLS: node oidc_provider.mjs PORT CERT_FILE KEY_FILE
// It demands PKCE and the client's secret, and takes each refresh token once. POST /control changes its world.

import { createPrivateKey, generateKeyPairSync, randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { json } from "node:stream/consumers";
import Provider from "oidc-provider";

const [port, cert, key] = process.argv.slice(2);
// By way of PEM, since Node 20 can deadlock while it exports a newly generated key as a JWK.
const newPem = () => generateKeyPairSync("rsa", { modulusLength: 2048, privateKeyEncoding: { type: "pkcs8", format: "pem" } }).privateKey;
const newKey = () => ({ ...createPrivateKey(newPem()).export({ format: "jwk" }), kid: randomUUID() });
const keys = [newKey(), newKey()];
const world = {};
let provider, serve;

// One store for every provider that is built, so that a change of its world keeps people's grants.
const stored = new Map();
const adapter = (kind) => ({
  upsert: async (id, value) => void stored.set(kind + id, value),
  find: async (id) => stored.get(kind + id),
  findByUid: async (uid) => [...stored.values()].findLast((each) => each.kind === kind && each.uid === uid),
  consume: async (id) => void (stored.get(kind + id).consumed = Date.now() / 1000),
  destroy: async (id) => void stored.delete(kind + id),
  revokeByGrantId: async (id) => stored.forEach((each, name) => each.grantId === id && stored.delete(name)),
});

function build() {
  provider = new Provider(`https://localhost:${port}`, {
    adapter,
    clients: [{
      client_id: "desk",
      client_secret: world.secret,
      redirect_uris: [world.redirect_uri],
      grant_types: ["authorization_code", "refresh_token"],
      token_endpoint_auth_method: world.method,
    }],
    clientAuthMethods: [world.method],
    jwks: { keys: [keys[world.key]] },
    cookies: { keys: ["for tests only"] },
    claims: { openid: ["sub"], profile: ["name"], email: ["email"], groups: ["groups"] },
    conformIdTokenClaims: !world.groups_in_id_token,
    pkce: { required: () => true },
    issueRefreshToken: () => world.refresh_tokens,
    rotateRefreshToken: true,
    features: { devInteractions: { enabled: false } },
    findAccount: (_, sub) => world.people[sub] && { accountId: sub, claims: () => ({ ...world.people[sub], sub }) },
  });
  provider.use(async (context, next) => {
    await next();
    if (world.replies[context.path]) context.body = { ...context.body, ...world.replies[context.path] };
  });
  serve = provider.callback();
}

async function signIn(request, response, accountId) {
  if (!accountId) return response.setHeader("Content-Type", "text/html").end("<form><input name=who><button>Continue</button></form>");
  if (!world.people[accountId]) return provider.interactionFinished(request, response, { error: "access_denied" });
  const grant = new provider.Grant({ accountId, clientId: "desk" });
  grant.addOIDCScope((await provider.interactionDetails(request, response)).params.scope);
  return provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

createServer({ cert: readFileSync(cert), key: readFileSync(key) }, async (request, response) => {
  const url = new URL(request.url, "https://localhost");
  if (url.pathname === "/control") {
    Object.assign(world, await json(request));
    build();
    return response.end();
  }
  if (world.silent) return;
  if (world.down.some((path) => url.pathname.startsWith(path))) return response.writeHead(503).end("down");
  if (url.pathname.startsWith("/interaction/")) return signIn(request, response, url.searchParams.get("who"));
  return serve(request, response);
}).listen(port, "127.0.0.1");
