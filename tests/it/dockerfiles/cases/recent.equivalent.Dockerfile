# The image of recent.Dockerfile, in a form that Docker Engine 20.10 can build.
FROM unirun-test:busybox
RUN mkdir /out && cd /out && echo 'one world' > lone && echo two > shebang && \
    echo '# three world' > first && echo 'FROM $NAME' > second && \
    echo '"four" wor $NAME' > expanded && echo 'five $NAME' > literal
COPY a.txt /linked/
COPY run.sh a.txt /symbolic/
COPY dir /excluded
COPY a.txt /parents/
COPY dir/sub/deep.txt /parents/dir/sub/
COPY dir/sub /pivoted/sub
ADD plain.tar /zstd
COPY plain.tar /packed
RUN chmod 500 /symbolic/run.sh && chmod 400 /symbolic/a.txt && \
    rm -r /excluded/sub /excluded/*-link
