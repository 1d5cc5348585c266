FROM unirun-test:busybox AS tools
RUN mkdir /out && echo tool > /out/tool

FROM unirun-test:busybox
RUN mkdir -p /covered/sub /seen && echo kept > /covered/sub/file && chown -R 5:6 /covered
RUN --mount=type=tmpfs,target=/covered ls -A /covered > /seen/tmpfs && touch /covered/gone
RUN --mount=type=bind,source=dir,target=/covered ls -A /covered > /seen/bind
RUN --mount=source=a.txt,target=/file cat /file > /seen/file
RUN --mount=from=tools,source=/out,target=/covered,rw mv /covered/tool /seen/tool
RUN --mount=type=cache,id=unirun-test,target=/covered echo cached > /covered/entry
RUN --mount=type=cache,id=unirun-test,target=/covered cp /covered/entry /seen/cache
WORKDIR /covered
RUN --mount=target=. cp b.md /seen/workdir
