// A provider that costs almost nothing: node provider.mjs PORT [LOG]
// GET /work/N answers with N and the charge id, /slow/N does so after a while, and /stream/N in a few events.
// GET /fail/N answers with a 500, and /stall/N never.
import { createWriteStream } from "node:fs";
import { createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

import { eventsOf, resultOf } from "./results.mjs";

const SLOW_MS = 300;
const EVENT_GAP_MS = 20;

const port = Number(process.argv[2]);
const logPath = process.argv[3];
const log = logPath && createWriteStream(logPath);

function reply(socket, status, body) {
  socket.write(`HTTP/1.1 ${status}\r\nContent-Type: text/plain\r\nContent-Length: ${body.length}\r\n\r\n${body}`);
}

async function stream(socket, events) {
  socket.write("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n");
  for (const event of events) {
    socket.write(`${event.length.toString(16)}\r\n${event}\r\n`);
    await sleep(EVENT_GAP_MS);
  }
  socket.write("0\r\n\r\n");
}

function answer(socket, head) {
  const { tool, call } = /^GET \/(?<tool>\w+)\/(?<call>\d+)/.exec(head).groups;
  const charge = /x-charge-id: (\S+)/i.exec(head)[1];
  log?.write(`${call} ${charge} ${tool} ${Date.now()}\n`);
  if (tool === "work") reply(socket, "200 OK", resultOf(call, charge));
  if (tool === "slow") setTimeout(reply, SLOW_MS, socket, "200 OK", resultOf(call, charge));
  if (tool === "stream") stream(socket, eventsOf(call, charge));
  if (tool === "fail") reply(socket, "500 Broken", "broken");
}

createServer({ noDelay: true }, (socket) => {
  let unread = "";
  socket.on("error", () => socket.destroy());
  socket.on("data", (bytes) => {
    unread += bytes.latin1Slice();
    if (!unread.endsWith("\r\n\r\n")) return;
    answer(socket, unread);
    unread = "";
  });
}).listen({ host: "127.0.0.1", port, backlog: 4096 });

process.on("SIGTERM", () => (log ? log.end(() => process.exit()) : process.exit()));
