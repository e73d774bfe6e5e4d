const assert = require("assert/strict");
const { Sequelize, DataTypes, UniqueConstraintError, fn, literal } = require("sequelize");

const connect = (port) =>
  new Sequelize("app", "a", "b", { host: "127.0.0.1", port, dialect: "mysql", logging: false });
const define = (link) =>
  link.define(
    "sequelize_job",
    {
      kind: { type: DataTypes.STRING, allowNull: false, defaultValue: "plain" },
      token: { type: DataTypes.UUID, unique: true },
      size: DataTypes.ENUM("small", "large"),
      isUrgent: { type: DataTypes.BOOLEAN, defaultValue: false },
      payload: DataTypes.JSON,
      price: DataTypes.DECIMAL(8, 2),
      share: DataTypes.DOUBLE,
      raw: DataTypes.BLOB,
      day: DataTypes.DATEONLY,
      due: DataTypes.DATE(3),
    },
    { indexes: [{ fields: ["kind"] }] },
  );

(async () => {
  const [queue, browse] = process.argv.slice(2).map(connect);
  const [Job, Seen] = [queue, browse].map(define);
  await queue.authenticate();
  await queue.sync({ force: true });
  await queue.sync();
  const schema = queue.getQueryInterface();
  assert((await schema.showAllTables()).includes("sequelize_jobs"));
  assert((await schema.describeTable("sequelize_jobs")).id.primaryKey);

  const values = {
    kind: "it's 😀",
    token: "123e4567-e89b-42d3-a456-426614174000",
    size: "large",
    isUrgent: true,
    payload: { to: ["a", null] },
    price: "12.50",
    share: 0.1,
    raw: Buffer.from([255, 0, 39]),
    day: "2024-02-29",
    due: new Date("2024-01-02T03:04:05.120Z"),
  };
  assert.equal((await Job.create(values)).id, 1);
  assert.equal((await Job.build().save()).id, 2);
  const bulk = await Job.bulkCreate([{ kind: "bulk" }, { kind: "bulk", isUrgent: true }]);
  assert.deepEqual(bulk.map((job) => job.id), [3, 4]);
  await Job.bulkCreate([values, { kind: "new" }], { ignoreDuplicates: true });
  await Job.create({ kind: fn("upper", "ab"), due: literal("NOW() + INTERVAL 1 DAY") });
  await queue.transaction((transaction) => Job.create({ kind: "kept" }, { transaction }));
  assert((await Job.findOrCreate({ where: { kind: "found" } }))[1]);
  await schema.bulkInsert("sequelize_jobs", [{ createdAt: new Date(), updatedAt: new Date() }]);
  await assert.rejects(Job.create(values), UniqueConstraintError);
  await assert.rejects(Job.upsert(values), /ON DUPLICATE KEY UPDATE is not supported/);

  assert.equal((await Seen.findAll()).length, 9);
  assert.equal(await Job.count(), 9);
  const job = await Job.findOne({ where: { due: values.due } });
  assert.deepEqual(Object.fromEntries(Object.keys(values).map((key) => [key, job[key]])), values);
  const kinds = ["plain", "bulk", "bulk", "new", "AB", "kept", "found", "plain"];
  assert.deepEqual((await Job.findAll()).map((each) => each.kind), kinds);
  await Promise.all([queue.close(), browse.close()]);
  console.log("done");
})();
