const { createClient } = require("redis");
const [port, table] = process.argv.slice(2);

(async () => {
  const client = await createClient({ url: `redis://127.0.0.1:${port}/1` }).connect();
  await client.rPush(table, ['{"n":1,"s":"it\'s 😀"}', '{"n":2,"s":null}']);
  const [first] = await client.sendCommand([`SELECT * FROM ${table} WHERE n = 1`]);
  const rows = [first, (await client.brPop(table, 1)).element].map(JSON.parse);
  console.log(JSON.stringify({ rows, empty: (await client.lPop(table)) === null }));
  await client.close();
})();
