<?php
[, $port, $table] = $argv;
$link = new mysqli("127.0.0.1", "a", "b", "app", (int) $port);
$link->set_charset("utf8mb4");
$insert = $link->prepare("INSERT INTO $table (n, s) VALUES (?, ?)");
[$n, $s] = [1, null];
$insert->bind_param("ib", $n, $s);
$insert->send_long_data(1, "it's ");
$insert->send_long_data(1, "😀");
$insert->execute();
$link->query("INSERT INTO $table (n, s) VALUES (2, NULL)");
$rows = $link->execute_query("SELECT * FROM $table LIMIT ?", [5])->fetch_all(MYSQLI_ASSOC);
echo json_encode(["rows" => $rows, "empty" => $link->query("SELECT * FROM $table")->num_rows === 0]);
