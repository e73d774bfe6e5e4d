from twisted.application.service import ServiceMaker

uniform = ServiceMaker("Uniform", "uniform.tap", "An in-memory queue database.", "uniform")
