"""`freshness="http"` on the cache-tests.fyi suite, run as for a browser's private cache.

    npm install --prefix DIR http-cache-tests
    python -m benchmarks.conformance DIR

The suite's client talks to a thin proxy, which forwards through a wrapped aiohttp client.
"""

import asyncio
import json
import os
import sys
import tempfile
from pathlib import Path

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from fetchcache.http import wrap
from tests import servers

# Makes the suite's server listen on loopback alone.
SERVER = """
import http from 'http'
const listen = http.Server.prototype.listen
http.Server.prototype.listen = function (port) { return listen.call(this, +port, '127.0.0.1') }
await import('./server/server.mjs')
"""
CLIENT = """
import fetch from 'node-fetch'
import fs from 'fs'
import { runTests, getResults } from './client/runner.mjs'
import { determineTestResult } from './lib/display.mjs'
import suites from './tests/index.mjs'

// What a browser sends for fetch()'s cache mode.
const asBrowser = (url, init = {}) => fetch(url, init.cache !== 'no-cache' ? init
  : { ...init, headers: [...init.headers, ['Cache-Control', 'max-age=0']] })
await runTests(suites, asBrowser, true, process.argv[1])
const required = suites.flatMap(suite => suite.tests)
  .filter(test => !test.browser_skip && (test.kind ?? 'required') === 'required')
const failures = results => required.map(test => test.id)
  .filter(id => determineTestResult(suites, id, results, false)[2] !== '✅')
const recorded = name => failures(JSON.parse(fs.readFileSync(`results/${name}.json`))).length
const ours = getResults()
console.log(JSON.stringify({
  required: required.length,
  failed: Object.fromEntries(failures(ours).map(id => [id, ours[id]])),
  browsers: Object.fromEntries(['chrome', 'firefox', 'safari'].map(it => [it, recorded(it)])),
}))
"""


async def main(suite):
    port, proxy_port = servers.free_port(), servers.free_port()

    async def forward(request):
        headers = CIMultiDict(request.headers)
        for name in ("Host", "Connection", "Content-Length"):
            headers.popall(name, None)
        url = URL(f"http://127.0.0.1:{port}{request.raw_path}", encoded=True)
        options = {"headers": headers, "data": await request.read() or None}
        try:
            async with client.request(request.method, url, allow_redirects=False, **options) as got:
                body = await got.read()
        except aiohttp.ClientError:
            return web.Response(status=502)
        headers = CIMultiDict(got.headers)
        headers.popall("Transfer-Encoding", None)
        return web.Response(status=got.status, reason=got.reason, headers=headers, body=body)

    node = ["node", "--no-warnings", "--input-type=module", "-e"]
    plain = aiohttp.ClientSession(auto_decompress=False, cookie_jar=aiohttp.DummyCookieJar())
    bookkeeping = ["Test-ID", "Test-Name", "Req-Num"]
    with tempfile.NamedTemporaryFile() as pidfile:
        settings = {"protocol": "http", "port": str(port), "pidfile": pidfile.name}
        env = os.environ | {f"npm_config_{name}": value for name, value in settings.items()}
        with servers.serving([*node, SERVER], port, cwd=suite, env=env):
            loop = asyncio.get_running_loop()
            async with (
                wrap(plain, freshness="http", retry=None, ignore_headers=bookkeeping) as client,
                await loop.create_server(web.Server(forward), "127.0.0.1", proxy_port),
            ):
                command = (*node, CLIENT, f"http://127.0.0.1:{proxy_port}")
                run = await asyncio.create_subprocess_exec(
                    *command, cwd=suite, stdout=asyncio.subprocess.PIPE
                )
                result = json.loads((await run.communicate())[0].splitlines()[-1])
    total = result["required"]
    for name, reason in result["failed"].items():
        print(f"{name}: {reason}")
    print(f"fetchcache passes {total - len(result['failed'])} of {total} required tests.")
    print("As recorded in the suite:", {it: total - n for it, n in result["browsers"].items()})


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1], "node_modules/http-cache-tests")))
