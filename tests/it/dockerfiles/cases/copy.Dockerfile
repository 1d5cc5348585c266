FROM unirun-test:busybox
RUN mkdir -p /etc /existing/sub /real/dir && chmod 700 /existing /existing/sub && \
    echo old > /existing/a.txt && echo old > /real/file && chown 5:6 /existing/a.txt && \
    ln -s /real/dir /dir-link && ln -s ../real/file /existing/file-link && \
    ln -s /nowhere/yet /dangling && ln -s ../../../../real /existing/up && \
    echo 'app:x:1234:4321::/home/app:/bin/sh' > /etc/passwd && echo 'staff:x:50:app' > /etc/group
COPY a.txt /renamed
COPY a.txt /new/parents/
COPY a.txt b.md run.sh /several/
COPY a.txt /existing
COPY dir /existing
COPY dir /new/dir
COPY dir/ /trailing/
COPY *.txt [b-c].m? /globbed/
COPY d*/s* /globbed-dirs/
COPY a.txt missing* /optional/
COPY ["with space", "/with space/"]
COPY file-link dir-link absolute-link /followed/
COPY ../../a.txt /clamped
COPY b.md /dir-link
COPY b.md /existing/file-link
COPY b.md /dangling/
COPY b.md /existing/up/through
COPY large /large
COPY --chown=app dir /owned/by/name
COPY --chown=7 a.txt /owned/number
COPY --chown=app:staff a.txt /owned/both
COPY --chown=8:9 dir /owned/by/name
COPY --chmod=750 dir/sub /existing/sub
WORKDIR /relative
COPY a.txt .
COPY b.md sub/
COPY run.sh ../beside
WORKDIR /dir-link/made
COPY . /everything
