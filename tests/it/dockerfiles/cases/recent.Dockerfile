FROM unirun-test:busybox
ARG NAME=world
RUN <<END
mkdir /out
echo "one $NAME" > /out/lone
END
RUN <<END
#!/bin/awk -f
BEGIN { print "two" > "/out/shebang" }
END
RUN cat > /out/first <<A && cat <<-'B' > /out/second
# three $NAME
A
	FROM $NAME
	B
COPY <<expanded <<"literal" /out/
"four" ${NAME%ld} \$NAME
expanded
five $NAME
literal
COPY --link a.txt /linked/
COPY --chmod=u=rX,go= run.sh a.txt /symbolic/
COPY --exclude=sub --exclude=*-link dir /excluded
COPY --parents dir/s*/*.txt a.txt /parents/
COPY --parents dir/./sub /pivoted/
ADD archive.zst /zstd
ADD --unpack=false plain.tar /packed
ENTRYPOINT []
