"""The server and the connection class of each protocol."""

from uniform.actors.shared.context import Context
from uniform.grammar.options.servers import ServerOptions
from uniform.protocols.admin.connection import AdminConnection
from uniform.protocols.admin.server import AdminServer
from uniform.protocols.fastcgi.connection import FastcgiConnection
from uniform.protocols.http.intake import HttpConnection
from uniform.protocols.mysql.connection import MysqlConnection
from uniform.protocols.net.connection import Connection
from uniform.protocols.net.poller import ReadPoller
from uniform.protocols.net.server import Server
from uniform.protocols.resp.connection import RespConnection
from uniform.protocols.sqs.connection import SqsConnection

_CONNECTIONS: dict[str, type[Connection]] = {
    "REDIS": RespConnection,
    "MYSQL": MysqlConnection,
    "HTTP": HttpConnection,
    "FASTCGI": FastcgiConnection,
    "SQS": SqsConnection,
    "ADMIN": AdminConnection,
}


def new_server(
    name: str, protocol: str, options: ServerOptions, context: Context, poller: ReadPoller
) -> Server:
    server_class = AdminServer if protocol == "ADMIN" else Server
    return server_class(name, protocol, _CONNECTIONS[protocol], options, context, poller)
