const assert = require("assert/strict");

const connect = (port) =>
  require("knex")({ client: "mysql2", connection: { host: "127.0.0.1", port, database: "app" } });

(async () => {
  const [knex, browse] = process.argv.slice(2).map(connect);
  const jobs = () => knex("knex_jobs");
  assert(!(await knex.schema.hasTable("knex_jobs")));
  await knex.schema.createTable("knex_jobs", (table) => {
    table.increments();
    table.string("kind").notNullable().defaultTo("plain").index().comment("What to do");
    table.uuid("token").unique().defaultTo(knex.fn.uuid());
    table.enu("size", ["small", "large"]);
    table.boolean("is_urgent").defaultTo(false);
    table.json("payload");
    table.float("share");
    table.bigInteger("n").unsigned();
    table.datetime("due", { precision: 6 }).defaultTo(knex.fn.now(6));
    table.timestamps(true, true);
  });
  assert(await knex.schema.hasTable("knex_jobs"));
  assert(await knex.schema.hasColumn("knex_jobs", "kind"));
  assert.equal((await jobs().columnInfo()).kind.maxLength, 255);
  const listed = knex("information_schema.tables").where("table_schema", "app").orderBy(1);
  assert((await listed.pluck("TABLE_NAME")).includes("knex_jobs"));

  const due = new Date("2024-01-02T03:04:05.120Z");
  const payload = { to: ["a", null] };
  const first = { kind: "it's 😀", payload: JSON.stringify(payload), due };
  assert.deepEqual(await jobs().insert(first), [1]);
  assert.deepEqual(await jobs().insert([{ kind: "many" }, { size: "small" }]), [2]);
  await jobs().insert({});
  await jobs().insert({ kind: knex.raw("concat(?, 1 + 1)", ["n"]), due: knex.fn.now() });
  await jobs().insert([{ id: 1 }, { kind: "new" }]).onConflict().ignore();
  await knex.transaction((together) => together.insert({ kind: "kept" }).into("knex_jobs"));
  const batch = Array.from({ length: 20000 }, (_, n) => (n % 2 ? { n } : { n, size: "large" }));
  await knex.batchInsert("knex_jobs", batch, 20000);
  await assert.rejects(jobs().insert({ id: 1 }).onConflict().merge(), /ON DUPLICATE KEY UPDATE is/);

  assert.equal((await jobs().select("n").where("n", ">=", 0)).length, 20000);
  assert.equal((await browse("knex_jobs")).length, 7);
  const job = await knex("knex_jobs as j").first("j.kind as what", "j.payload", "j.due");
  assert.deepEqual(job, { what: first.kind, payload, due });
  assert.deepEqual(await jobs().pluck("kind"), ["many", "plain", "plain", "n2", "new", "kept"]);
  await Promise.all([knex.destroy(), browse.destroy()]);
  console.log("done");
})();
