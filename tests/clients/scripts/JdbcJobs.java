import java.math.BigDecimal;
import java.sql.*;
import java.util.*;

/** Takes the ports of a server and of a PeekOnly one. */
public class JdbcJobs {
    public static void main(String[] ports) throws SQLException {
        for (String options : List.of("", "useServerPrepStmts=true", "rewriteBatchedStatements=true")) {
            try (Connection queue = connect(ports[0], options);
                 Connection browse = connect(ports[1], options)) {
                insert(queue);
                list(browse.getMetaData());
                take(queue, browse);
            }
        }
        System.out.println("done");
    }

    static Connection connect(String port, String options) throws SQLException {
        return DriverManager.getConnection("jdbc:mariadb://127.0.0.1:" + port + "/app?" + options, "a", "b");
    }

    static final Timestamp DUE = Timestamp.valueOf("2024-01-02 03:04:05.123456");

    static void insert(Connection link) throws SQLException {
        Statement plain = link.createStatement();
        plain.execute("DROP TABLE IF EXISTS jdbc_jobs");
        plain.execute("CREATE TABLE jdbc_jobs (id INT NOT NULL AUTO_INCREMENT, kind VARCHAR(9) DEFAULT 'plain',"
            + " price DECIMAL(8, 2), due TIMESTAMP(6) NULL, raw BLOB, PRIMARY KEY (id), KEY by_kind (kind))");
        PreparedStatement prepared = link.prepareStatement(
            "INSERT INTO jdbc_jobs (kind, price, due, raw) VALUES (?, ?, ?, ?)", Statement.RETURN_GENERATED_KEYS);
        prepared.setString(1, "it's");
        prepared.setBigDecimal(2, new BigDecimal("12.5"));
        prepared.setTimestamp(3, DUE);
        prepared.setBinaryStream(4, new java.io.ByteArrayInputStream(new byte[] {-1, 0, 39}));
        same(prepared.executeUpdate(), 1);
        same(column(prepared.getGeneratedKeys(), "insert_id"), List.of("1"));
        link.setAutoCommit(false);
        prepared.setNull(4, Types.BLOB);
        for (String kind : List.of("a", "b")) {
            prepared.setString(1, kind);
            prepared.addBatch();
        }
        prepared.executeBatch();
        same(column(prepared.getGeneratedKeys(), "insert_id"), List.of("2", "3"));
        plain.addBatch("INSERT INTO jdbc_jobs (due) VALUES ({ts '2024-01-02 03:04:05'})");
        plain.addBatch("INSERT INTO jdbc_jobs (kind) VALUES ({fn ucase('c')})");
        plain.executeBatch();
        link.commit();
        link.setAutoCommit(true);
    }

    static void list(DatabaseMetaData about) throws SQLException {
        same(column(about.getCatalogs(), "TABLE_CAT"), List.of("app"));
        same(column(about.getTables(null, null, "jdbc\\_%", new String[] {"TABLE"}), "TABLE_NAME"), List.of("jdbc_jobs"));
        same(column(about.getColumns("app", null, "jdbc_jobs", "%"), "TYPE_NAME").subList(0, 5),
            List.of("INT", "VARCHAR", "DECIMAL", "TIMESTAMP", "BLOB"));
        same(column(about.getPrimaryKeys("app", null, "jdbc_jobs"), "COLUMN_NAME"), List.of("id"));
        same(column(about.getIndexInfo("app", null, "jdbc_jobs", false, true), "COLUMN_NAME"), List.of("id", "kind"));
        same(column(about.getImportedKeys("app", null, "jdbc_jobs"), "FK_NAME"), List.of());
        same(column(about.getExportedKeys("app", null, "jdbc_jobs"), "FK_NAME"), List.of());
        same(column(about.getProcedures("app", null, "%"), "PROCEDURE_NAME"), List.of());
        same(column(about.getTableTypes(), "TABLE_TYPE").contains("TABLE"), true);
        same(column(about.getSchemas(), "TABLE_SCHEM"), List.of());
    }

    static void take(Connection link, Connection browse) throws SQLException {
        same(column(browse.createStatement().executeQuery("SELECT * FROM jdbc_jobs"), "id").size(), 5);
        PreparedStatement one = link.prepareStatement("SELECT * FROM jdbc_jobs WHERE due = ?");
        one.setTimestamp(1, DUE);
        one.setMaxRows(1);
        ResultSet job = one.executeQuery();
        job.next();
        same(List.of(job.getObject("kind"), job.getObject("price"), job.getObject("due"), job.getBytes("raw")[0]),
            List.of("it's", new BigDecimal("12.50"), DUE, (byte) -1));
        ResultSet rest = link.createStatement().executeQuery("select j1_0.kind from jdbc_jobs j1_0");
        same(column(rest, "kind"), List.of("a", "b", "plain", "C"));
    }

    static List<String> column(ResultSet rows, String name) throws SQLException {
        List<String> values = new ArrayList<>();
        while (rows.next()) {
            values.add(rows.getString(name));
        }
        return values;
    }

    static void same(Object found, Object expected) {
        if (!found.equals(expected)) {
            throw new AssertionError(found + " is not " + expected);
        }
    }
}
