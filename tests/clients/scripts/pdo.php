<?php
[, $port, $table, $emulate] = $argv;
$link = new PDO("mysql:host=127.0.0.1;port=$port;dbname=app", "a", "b", [
    PDO::ATTR_EMULATE_PREPARES => $emulate === "emulated",
    PDO::ATTR_DEFAULT_FETCH_MODE => PDO::FETCH_ASSOC,
]);
$insert = $link->prepare("INSERT INTO $table (n, s) VALUES (?, ?)");
foreach ([1 => "it's 😀", 2 => null] as $n => $s) {
    $insert->bindValue(1, $n, PDO::PARAM_INT);
    $insert->bindValue(2, $s);
    $insert->execute();
}
$pop = $link->prepare("SELECT * FROM $table WHERE n = ?");
$rows = [];
foreach ([1, 2] as $n) {
    $pop->execute([$n]);
    array_push($rows, ...$pop->fetchAll());
}
echo json_encode(["rows" => $rows, "empty" => $link->query("SELECT * FROM $table")->fetchAll() === []]);
