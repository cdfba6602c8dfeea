FROM rust:1.95.0-bookworm AS build
WORKDIR /build
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/build/target \
    cargo build --release --locked --bin stallage \
    && install --strip target/release/stallage /stallage

# It keeps a shell, which the chart's test runs in.
FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /stallage /usr/local/bin/
RUN install --directory --owner=10001 --group=10001 --mode=700 /data
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
ENV STALLAGE_LISTEN=0.0.0.0:8402 STALLAGE_DATA_DIR=/data
EXPOSE 8402
ENTRYPOINT ["stallage"]
CMD ["serve"]
