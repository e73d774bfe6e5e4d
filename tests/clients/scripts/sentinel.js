// Finds the leader through a standby, pushes a row, and prints the table's length.
const Redis = require("ioredis");

const [port, name] = process.argv.slice(2);
const client = new Redis({ sentinels: [{ host: "127.0.0.1", port: Number(port) }], name });
client.rpush("jobs", "a").then((length) => {
  console.log(length);
  client.disconnect();
});
