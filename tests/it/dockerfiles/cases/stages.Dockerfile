ARG TAG=busybox
ARG UNUSED
FROM unirun-test:${TAG} AS Tools
ARG TAG
ARG INHERITED=yes
RUN mkdir -p /out/private && cd /out && echo "$TAG" > tool && ln tool hard && ln -s tool soft && \
    chown 11:12 tool private && chmod 4755 tool && chmod 2750 private && echo x > private/x && \
    ln -s /out /out-link
ONBUILD RUN echo triggered > /triggered
ONBUILD COPY a.txt /from-trigger

FROM unirun-test:busybox AS unused
RUN false

FROM scratch AS empty
COPY --from=tools /out/t* /only/

FROM scratch AS flat
COPY --from=tools / /
RUN ls /out > /listed

FROM --platform=$BUILDPLATFORM tools
ARG TARGETOS
RUN echo "[$TAG] [$UNUSED] [$TARGETOS] [$TARGETARCH]" > /arguments && rm -r /out/private
COPY --from=0 /out /whole
COPY --from=tools --chown=3:4 /out-link /owned
COPY --from=tools /out-link/soft /followed
COPY --from=flat /listed /
COPY --from=empty /only /from-scratch
COPY --from=unirun-test:busybox /bin/busybox /from-image
