#!/bin/bash
nohup python3 /solution/server.py >/tmp/server.log 2>&1 &
until (: </dev/tcp/127.0.0.1/8080) 2>/dev/null; do sleep 0.1; done
