// The consumer `grouped` of redis_commands/consumers.py.
const Redis = require("ioredis");
const [port, key, name, hangs] = process.argv.slice(2);

(async () => {
  const client = new Redis(Number(port), "127.0.0.1");
  let entries = (await client.xautoclaim(key, "g", name, 0, "0"))[1];
  for (;;) {
    for (const [id, [, job]] of entries) {
      console.log(job);
      if (hangs && job === "slow") await new Promise((done) => setTimeout(done, 600000));
      await client.xack(key, "g", id);
    }
    const found = await client.xreadgroup("GROUP", "g", name, "COUNT", 1, "BLOCK", 0, "STREAMS", key, ">");
    entries = found ? found[0][1] : [];
  }
})();
