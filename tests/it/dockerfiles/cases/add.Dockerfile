FROM unirun-test:busybox
RUN mkdir -p /merged/top/file /merged/other && echo old > /merged/top/empty
ADD plain.tar /
ADD plain.tar /merged/
ADD archive.gz /gzip/deep/
ADD archive.bz2 archive.xz /others/
ADD text.gz a.txt /not-unpacked/
ADD dir /dir
COPY plain.tar /copied
