const assert = require("assert/strict");
const mysql = require("mysql2/promise");

(async () => {
  const options = { host: "127.0.0.1", multipleStatements: true };
  const [link, browse] = process.argv.slice(2).map((port) => mysql.createPool({ ...options, port }));
  await link.query(`CREATE TABLE mysql2_jobs (
    id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY, kind VARCHAR(9) DEFAULT 'plain',
    payload JSON, due DATETIME(3), day DATE, hour TIME(6)
  ) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4`);
  const [tables] = await link.query({ sql: "SHOW TABLES", rowsAsArray: true });
  assert(tables.some(([name]) => name === "mysql2_jobs"));

  const into = "INSERT INTO mysql2_jobs";
  const values = [{ to: ["a"] }, new Date("2024-01-02T03:04:05.120Z"), "-30:00:00.500000"];
  const [stored] = await link.execute(`${into} VALUES (DEFAULT, 'all', ?, ?, NULL, ?)`, values);
  assert.equal(stored.insertId, 1);
  await link.query(`${into} SET ?`, { kind: "set", due: mysql.raw("CURRENT_TIMESTAMP()") });
  await link.query(`${into} (??) VALUES ?`, [["kind"], [["rows"], [mysql.raw("DEFAULT")]]]);
  const sql = `${into} (kind, day) VALUES (LOWER(:kind), CURDATE())`;
  await link.execute({ sql, namedPlaceholders: true }, { kind: "NAMED" });
  const [[, two, [{ id }]]] = await link.query(
    `${into} SET kind = 'one'; ${into} SET kind = 'two'; SELECT LAST_INSERT_ID() id`,
  );
  assert.deepEqual([two.insertId, id], [7, 7]);

  const first = "SELECT payload, due, hour FROM mysql2_jobs LIMIT 1";
  for (const [[row]] of [await browse.query(first), await link.execute(first)]) {
    assert.deepEqual(Object.values(row).slice(0, 2), values.slice(0, 2));
    assert.match(row.hour, /^-30:00:00\.50*$/);
  }
  const [rest] = await link.execute("SELECT j.* FROM mysql2_jobs j");
  assert.deepEqual(rest.map((job) => job.kind), ["set", "rows", "plain", "named", "one", "two"]);
  assert(rest[3].day instanceof Date);
  await Promise.all([link.end(), browse.end()]);
  console.log("done");
})();
