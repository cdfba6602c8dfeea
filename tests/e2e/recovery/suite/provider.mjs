// A provider that costs almost nothing: node provider.mjs PORT [LOG]
// GET /work/N answers with N and the charge id, GET /fail/N with a 500, and GET /stall/N never.
import { createWriteStream } from "node:fs";
import { createServer } from "node:net";

const [port, logPath] = process.argv.slice(2);
const log = logPath && createWriteStream(logPath);

function answer(socket, head) {
  const [, tool, call] = /^GET \/(\w+)\/(\d+)/.exec(head);
  const charge = /x-charge-id: (\S+)/i.exec(head)[1];
  log?.write(`${call} ${charge} ${tool} ${Date.now()}\n`);
  if (tool === "stall") return;
  const body = `${call} ${charge}`;
  const status = tool === "work" ? "200 OK" : "500 Broken";
  socket.write(`HTTP/1.1 ${status}\r\nContent-Type: text/plain\r\nContent-Length: ${body.length}\r\n\r\n${body}`);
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
}).listen({ host: "127.0.0.1", port: Number(port), backlog: 4096 });

process.on("SIGTERM", () => (log ? log.end(() => process.exit()) : process.exit()));
