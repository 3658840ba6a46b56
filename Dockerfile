FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/accountant \
    && /opt/accountant/bin/pip install --no-cache-dir -c requirements.lock ".[postgres,stats]"

FROM python:3.11-slim
COPY --from=build /opt/accountant /opt/accountant
RUN useradd --uid 10001 --no-create-home --home-dir /var/lib/accountant accountant \
    && install -d -m 0700 -o accountant -g accountant /var/lib/accountant
ENV PATH=/opt/accountant/bin:$PATH ACCOUNTANT_HOME=/var/lib/accountant
USER 10001
VOLUME /var/lib/accountant
EXPOSE 50051
HEALTHCHECK --interval=10s --timeout=10s --start-period=60s CMD ["accountant", "health"]
ENTRYPOINT ["accountant"]
# This address is not loopback, so the server starts only with TLS or ACCOUNTANT_ENCRYPTED_ELSEWHERE.
CMD ["serve", "--address", "0.0.0.0:50051"]
