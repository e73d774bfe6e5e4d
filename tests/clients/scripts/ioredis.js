const Redis = require("ioredis");
const [port, table] = process.argv.slice(2);

(async () => {
  const client = new Redis(Number(port), "127.0.0.1");
  await client.multi().rpush(table, '{"n":1,"s":"it\'s 😀"}').lpush(table, '{"n":2,"s":null}').exec();
  const rows = [await client.rpop(table), (await client.blpop(table, 1))[1]].map(JSON.parse);
  console.log(JSON.stringify({ rows, empty: (await client.lpop(table)) === null }));
  await client.quit();
})();
