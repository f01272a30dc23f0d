package pods

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"mesh.internal/onboarding/lab/programs"
)

func parityCases(t *testing.T) []parityCase {
	return slices.Concat(protocolCases(), routingCases(), securityCases(t), extensionCases(), knownDifferences(), serviceCases())
}

const poolService = `{apiVersion: v1, kind: Service, metadata: {name: pool}, spec: {selector: {pool: member}, ports: [{name: http, port: 8080}]}}`

// resource is one YAML document.
func resource(apiVersion, kind, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {name: case}, spec: {%s}}\n", apiVersion, kind, spec)
}

func networking(kind, spec string) string { return resource("networking.istio.io/v1", kind, spec) }

// onTarget is a security policy for the target.
func onTarget(kind, spec string) string {
	return resource("security.istio.io/v1", kind, "selector: {matchLabels: {app: $TARGET}}, "+spec)
}

func protocolCases() []parityCase {
	return []parityCase{{
		name:    "HTTP with both identities",
		request: `get $URL/header/x-forwarded-client-cert | grep -o 'spiffe://[^;]*'`,
		want:    "spiffe://$TRUST_DOMAIN/ns/$NAMESPACE/sa/$TARGET spiffe://$TRUST_DOMAIN/ns/$NAMESPACE/sa/$CALLER",
	}, {
		name: "the application sees its sidecar as the caller", request: "get $URL/addresses", want: "from 127.0.0.6 to port 8080",
	}, {
		name: "the full name of a Service", request: "get $HOST.cluster.local:8080", want: "$TARGET",
	}, {
		name: "gRPC", request: "app grpc $HOST:7070", want: "$TARGET",
	}, {
		name: "an upgraded connection", request: "app upgrade $URL", want: "$TARGET",
	}, {
		name: "TCP on which the server speaks first", request: "app tcp $HOST:9000", want: "$TARGET",
	}, {
		name:    "Redis",
		request: `printf 'set $KEY stored\nget $KEY\nconfig get dbfilename\n' | timeout 10 redis-cli -h $HOST`,
		want:    "OK stored dbfilename $TARGET",
	}, {
		name: "a server outside the mesh", only: outbound, request: "get $OUTSIDE; app tcp $OUTSIDE:9000", want: "outside outside",
	}}
}

func routingCases() []parityCase {
	const target, other = "destination: {host: pool, subset: target}", "destination: {host: pool, subset: other}"
	subsets := func(policy string) string {
		return networking("DestinationRule", "host: pool, subsets: [{name: target, labels: {app: $TARGET}}, {name: other, labels: {app: other}}], "+policy)
	}
	poolRoutes := func(routes string) string {
		return subsets("") + networking("VirtualService", "hosts: [pool], http: ["+routes+"]")
	}
	targetRoute := func(settings string) string {
		return networking("VirtualService", "hosts: [$TARGET], http: [{route: [{destination: {host: $TARGET}}], "+settings+"}]")
	}
	return []parityCase{{
		name: "a subset", config: poolRoutes("{route: [{" + target + "}]}"), request: "servers $POOL", want: "$TARGET",
	}, {
		name:    "weights",
		config:  poolRoutes("{route: [{" + target + ", weight: 80}, {" + other + ", weight: 20}]}"),
		request: `for i in $(seq 200); do echo $POOL; done | xargs curl --silent | sort | uniq --count | awk '{print $2, ($1 > 140 ? "most" : "few")}'`,
		want:    "other few $TARGET most",
	}, {
		name:    "a header route",
		config:  poolRoutes("{match: [{headers: {canary: {exact: one}}}], route: [{" + target + "}]}, {route: [{" + other + "}]}"),
		request: "servers --header 'canary: one' $POOL; servers $POOL",
		want:    "$TARGET other",
	}, {
		name:    "mirroring",
		config:  poolRoutes("{route: [{" + other + "}], mirror: {host: $TARGET}}"),
		request: "servers $POOL/remember/$KEY; sleep 0.2; get $URL/count/$KEY",
		want:    "other 20",
	}, {
		name: "retries", config: targetRoute("retries: {attempts: 2, retryOn: 5xx}"), request: "get $URL/fail-twice/$KEY", want: "$TARGET",
	}, {
		name: "a timeout", config: targetRoute("timeout: 0.5s"), request: "status $URL/slow; status $URL", want: "504 200",
	}, {
		name:    "outlier detection",
		config:  subsets("trafficPolicy: {outlierDetection: {consecutive5xxErrors: 1, baseEjectionTime: 5m, maxEjectionPercent: 50}}"),
		request: "servers $POOL/fail-on/$TARGET",
		want:    "other $CALLER",
	}, {
		name: "an ingress gateway", only: fromOutside,
		config: networking("Gateway", "selector: {istio: $GATEWAY}, servers: [{port: {number: 80, name: http, protocol: HTTP}, hosts: [$NAMESPACE.example.com]}]") +
			networking("VirtualService", "hosts: [$NAMESPACE.example.com], gateways: [case], http: [{route: [{destination: {host: $TARGET, port: {number: 8080}}}]}]"),
		request: "get --header 'Host: $NAMESPACE.example.com' $GATEWAY.$INGRESS.svc",
		want:    "$TARGET",
	}}
}

func securityCases(t *testing.T) []parityCase {
	// Each policy allows the caller one path, and allows the other to somebody else.
	allow := func(caller, stranger string) string {
		return onTarget("AuthorizationPolicy", fmt.Sprintf(
			"rules: [{from: [{source: {%s}}], to: [{operation: {paths: [/mine]}}]}, {from: [{source: {%s}}], to: [{operation: {paths: [/theirs]}}]}]", caller, stranger))
	}
	const bothPaths = "status $URL/mine; status $URL/theirs"
	keys, token := newJWT(t)
	_, forged := newJWT(t)
	return []parityCase{{
		name: "STRICT refuses plaintext", only: fromOutside,
		request: "get $DIRECT_8080 | grep -E -c 'failed with (52|56)'", want: "1",
	}, {
		name: "port-level mutual TLS", only: fromOutside,
		config:  onTarget("PeerAuthentication", `mtls: {mode: STRICT}, portLevelMtls: {"8081": {mode: PERMISSIVE}}`),
		request: "get $DIRECT_8081; get $DIRECT_8080 | grep -E -c 'failed with (52|56)'", want: "$TARGET 1",
	}, {
		name:    "principals",
		config:  allow("principals: [$TRUST_DOMAIN/ns/$NAMESPACE/sa/$CALLER]", "principals: [$TRUST_DOMAIN/ns/$NAMESPACE/sa/other]"),
		request: bothPaths, want: "200 403",
	}, {
		name: "ipBlocks", config: allow("ipBlocks: [$CALLER_IP]", "ipBlocks: [192.0.2.1]"), request: bothPaths, want: "200 403",
	}, {
		name: "JWT",
		config: onTarget("RequestAuthentication", fmt.Sprintf("jwtRules: [{issuer: lab, jwks: %q}]", keys)) +
			onTarget("AuthorizationPolicy", "rules: [{from: [{source: {requestPrincipals: [lab/user]}}]}]"),
		request: fmt.Sprintf("status --oauth2-bearer %s $URL; status --oauth2-bearer %s $URL; status $URL", token, forged),
		want:    "200 401 403",
	}}
}

// newJWT returns a new key set, and a token that its key has signed.
func newJWT(t *testing.T) (keys, token string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	programs.Check(t, err)
	set, err := json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: key.Public(), Algorithm: string(jose.ES256)}}})
	programs.Check(t, err)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil)
	programs.Check(t, err)
	token, err = jwt.Signed(signer).Claims(jwt.Claims{Issuer: "lab", Subject: "user", Expiry: jwt.NewNumericDate(time.Now().Add(time.Hour))}).Serialize()
	programs.Check(t, err)
	return string(set), token
}

// lua has a workload's sidecar add the header lua-APP to requests.
func lua(app, context string) string {
	return strings.Replace(resource("networking.istio.io/v1alpha3", "EnvoyFilter", `workloadSelector: {labels: {app: `+app+`}}, configPatches: [{
  applyTo: HTTP_FILTER,
  match: {context: `+context+`, listener: {filterChain: {filter: {name: envoy.filters.network.http_connection_manager}}}},
  patch: {operation: INSERT_FIRST, value: {name: lua, typed_config: {
    "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua,
    default_source_code: {inline_string: 'function envoy_on_request(r) r:headers():add("lua-`+app+`", "ran") end'}}}}}]`), "name: case", "name: "+app, 1)
}

func extensionCases() []parityCase {
	return []parityCase{{
		name:    "Lua filters at both ends",
		config:  lua("$CALLER", "SIDECAR_OUTBOUND") + lua("$TARGET", "SIDECAR_INBOUND"),
		request: "get $URL/header/lua-$CALLER; get $URL/header/lua-$TARGET", want: "ran ran",
	}, {
		name: "access logs", only: inbound,
		config:  resource("telemetry.istio.io/v1", "Telemetry", "accessLogging: [{providers: [{name: envoy}]}]"),
		request: "get $URL/logged/$KEY", logged: true, want: "GET /logged/",
	}}
}

// serviceCases come last: a port stays captured once a Service has led to it, and a known difference needs one that is not.
func serviceCases() []parityCase {
	return []parityCase{{
		name: "an ExternalName Service", only: outbound,
		config:  resource("v1", "Service", "type: ExternalName, externalName: $HOST.cluster.local"),
		request: "get case.$NAMESPACE.svc.cluster.local:8080", want: "$TARGET",
	}, {
		name: "a TCP ServiceEntry with no address", only: outbound,
		// The entry leads to the target, and not to the server that has the name, so it shows whether it matched.
		config: networking("ServiceEntry", "hosts: [$OUTSIDE], exportTo: [.], location: MESH_INTERNAL, resolution: STATIC, "+
			"ports: [{name: tcp, number: 9000, protocol: TCP}], workloadSelector: {labels: {app: $TARGET}}"),
		request: "app tcp $OUTSIDE:9000", want: "$TARGET",
	}, {
		name: "a Service port that the workload does not declare", only: inbound,
		config:  resource("v1", "Service", "selector: {app: $TARGET}, ports: [{name: http-spare, port: 8082}]"),
		request: "status case.$NAMESPACE.svc:8082", want: "200",
	}}
}

// knownDifferences are listed for users in docs/parity.md.
func knownDifferences() []parityCase {
	service := func(spec string) string { return resource("v1", "Service", spec) }
	return []parityCase{{
		name: "plaintext to a port that the workload does not declare", only: fromOutside,
		request: "get $TARGET_IP:8082 | sed -E 's/.*failed with (52|56)/refused/'", want: "refused",
		onVM: "$TARGET", why: "inbound capture covers only declared and routed ports, so STRICT does not apply to the others",
		inWorkload: "curl failed with 7",
	}, {
		name: "a Service port with a declared port's name and another target", only: inbound,
		config:  service("selector: {app: $TARGET}, ports: [{name: http, port: 90, targetPort: 8081}]"),
		request: "get case.$NAMESPACE.svc:90/addresses", want: "from 127.0.0.6 to port 8081",
		onVM: "from 127.0.0.6 to port 8080", why: "for Istio, an entry's port overrides the targetPort of a Service port with its name",
	}, {
		name: "the short name of a Service", only: outbound,
		request: "get $TARGET.$NAMESPACE:8080", want: "$TARGET",
		onVM: "curl failed with 6", why: "the hosts file has no short names unless the group asks, since they could hide real ones",
	}}
}
