package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"

	"mesh.internal/onboarding/lab/report"
)

func callGRPC(ctx context.Context, address string) (string, error) {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	var trailer metadata.MD
	_, err = health.NewHealthClient(conn).Check(ctx, &health.HealthCheckRequest{}, grpc.Trailer(&trailer))
	return strings.Join(trailer.Get(nameTrailer), ""), err
}

func callTCP(ctx context.Context, address string) (string, error) {
	conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", address)
	if err != nil {
		return "", err
	}
	return converse(ctx, conn)
}

func callUpgrade(ctx context.Context, address string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/upgrade", nil)
	if err != nil {
		return "", err
	}
	request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	conn, upgraded := response.Body.(io.ReadWriteCloser)
	if !upgraded {
		return "", fmt.Errorf("the upgrade was answered with %s", response.Status)
	}
	return converse(ctx, conn)
}

// converse reads the server's name, and sees that bytes pass in the other direction too.
func converse(ctx context.Context, conn io.ReadWriteCloser) (name string, err error) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if _, err := fmt.Fscanln(conn, &name); err != nil {
		return "", err
	}
	fmt.Fprintln(conn, "hello")
	_, err = fmt.Fscanf(conn, "hello\n")
	return name, err
}

// load uses a new connection for each call, since an old one would hide a listener or a rule that has gone.
func load(address string) error {
	client := &http.Client{Timeout: report.CallTimeout, Transport: &http.Transport{DisableKeepAlives: true}}
	for lines := json.NewEncoder(os.Stdout); ; time.Sleep(20 * time.Millisecond) {
		call, err := report.Get(context.Background(), client, address)
		attempt := report.Attempt{Time: time.Now(), Call: call}
		if err != nil {
			attempt.Error = err.Error()
		}
		if err := lines.Encode(attempt); err != nil {
			return err
		}
	}
}
