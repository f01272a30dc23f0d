package main

import (
	"bytes"
	"io"
	"net"
	"strconv"
	"strings"
)

// tlsHandshake is the first byte that a real sidecar sends.
const tlsHandshake = 0x16

// serveSink stands in for istiod to fake hosts, and passes real sidecars on to it.
func serveSink(listener net.Listener, istiod string) {
	for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
		go func() {
			defer conn.Close()
			first := make([]byte, 1)
			if _, err := conn.Read(first); err != nil {
				return
			}
			said := io.MultiReader(bytes.NewReader(first), conn)
			if first[0] == tlsHandshake {
				pass(said, conn, istiod)
				return
			}
			pour(said, conn)
			_, _ = conn.Read(first) // The host says no more, so this waits for the end.
		}()
	}
}

// pour sends as many bytes as it is asked for.
func pour(said io.Reader, to io.Writer) {
	request := make([]byte, requestSize)
	if _, err := io.ReadFull(said, request); err != nil {
		return
	}
	wanted, _ := strconv.Atoi(strings.TrimSpace(string(request)))
	for block := make([]byte, min(wanted, 64<<10)); wanted > 0; wanted -= len(block) {
		if _, err := to.Write(block[:min(wanted, len(block))]); err != nil {
			return
		}
	}
}

func pass(said io.Reader, sidecar net.Conn, address string) {
	istiod, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	go func() {
		defer istiod.Close()
		_, _ = io.Copy(istiod, said)
	}()
	_, _ = io.Copy(sidecar, istiod)
}
