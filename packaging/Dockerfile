# The plane's image. From the repository's root:
#   docker build -f packaging/Dockerfile --build-arg VERSION=v0.1.0 -t onboarding-plane:0.1.0 .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY . .
ARG VERSION=dev
RUN make packages VERSION=$VERSION
ARG TARGETARCH
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -buildvcs=false -ldflags "-s -w -X main.version=$VERSION" -o /out/ ./cmd/onboarding-plane

FROM scratch
# For the clouds' APIs, Azure's signatures and OIDC issuers.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/dist/ /usr/share/onboarding-plane/packages/
COPY --from=build /out/onboarding-plane /usr/bin/
USER 65532:65532
EXPOSE 15443 9082
ENTRYPOINT ["/usr/bin/onboarding-plane"]
