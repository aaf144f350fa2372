// Verifies hook's deliveries, and handles each event once.
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { Webhook } from "standardwebhooks";

const webhook = new Webhook(process.env.ENDPOINT_SECRET);
// In a real service, a unique key in the transaction that does the work.
const handled = new Set();

createServer(async (request, response) => {
  let event;
  try {
    // The signature is over the bytes, so nothing may parse them first.
    event = webhook.verify(await buffer(request), request.headers);
  } catch {
    response.writeHead(401).end();
    return;
  }
  if (!handled.has(event.id)) {
    console.log("handled", event.id, JSON.stringify(event.type));
    handled.add(event.id);
  }
  response.writeHead(204).end();
}).listen(process.env.PORT ?? 3000, "127.0.0.1");
