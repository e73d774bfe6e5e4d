const mysql = require("mysql2/promise");
const [port, table] = process.argv.slice(2);

(async () => {
  const link = await mysql.createConnection({ host: "127.0.0.1", port, user: "a", password: "b" });
  await link.beginTransaction();
  await link.query(`INSERT INTO ${table} (n, s) VALUES (?, ?)`, [1, "it's 😀"]);
  await link.execute(`INSERT INTO ${table} (n, s) VALUES (?, ?)`, [2, null]);
  await link.commit();
  await link.changeUser({ user: "c" });
  const [first] = await link.execute(`SELECT * FROM ${table} LIMIT ?`, [1]);
  const [second] = await link.query(`SELECT * FROM ${table}`);
  const [none] = await link.execute(`SELECT * FROM ${table} LIMIT ?`, [1]);
  console.log(JSON.stringify({ rows: [...first, ...second], empty: none.length === 0 }));
  await link.end();
})();
