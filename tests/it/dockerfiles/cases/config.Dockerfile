# escape=`
FROM unirun-test:busybox
MAINTAINER someone
ENV A=1 SPACED="b c" QUOTED='$A' ESCAPED=d` e BACKSLASH=C:\dir
ENV A=2 OLD=$A
ENV LEGACY some "quoted" words
ARG SHADOWED=argument KEPT=${A:+set}${MISSING:-default}
ENV SHADOWED=variable PATH=/opt/bin:$PATH
LABEL "a b"="c $A" version=1 `
# A comment within the instruction.
      second=line
RUN mkdir -p /etc /shared && chmod 1777 /shared && `
    echo 'root:x:0:0::/root:/bin/sh' > /etc/passwd && `
    echo 'app:x:1234:4321::/home/app:/bin/sh' >> /etc/passwd && echo 'staff:x:50:app' > /etc/group
RUN env | grep -v ^HOSTNAME= | sort > /env; (umask; pwd; id -u; id -G) > /process
RUN ["touch", "/exec $A"]
USER app
WORKDIR /home/app
WORKDIR ../app/$KEPT
RUN (id -u; id -G; echo $HOME) > who && echo note > /dev/stderr
USER 77:88
RUN (id -u; id -G) > /shared/numeric
USER root
SHELL ["/bin/env", "FROM_SHELL=yes", "sh", "-c"]
RUN echo $FROM_SHELL > /shell; (sleep 2; touch /late) &
RUN mkdir -p /replaced/old
RUN rm -r /bin/vi /replaced && mkdir -p /replaced/new
EXPOSE 80 53/udp 8000-8002
VOLUME /data "/more"
STOPSIGNAL SIGINT
HEALTHCHECK --interval=1m30s --timeout=500ms --retries=2 CMD test -e /env
CMD ["default"]
ENTRYPOINT exec "$@"
ONBUILD RUN echo later
