package sockets

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"strconv"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Current is Read for this thread's network namespace. To print a table the kernel walks every bucket of
// its connections, which takes milliseconds on an idle host. Through sock_diag it looks only at listeners.
func Current(table string) []Listener {
	found, err := diagnose(table)
	if err != nil {
		// A kernel can be built without it.
		return Read(os.DirFS("/"), table)
	}
	return found
}

// The sizes of inet_diag_req_v2 and inet_diag_msg, and the places of their fields, are in sock_diag(7).
const (
	requestSize, requestStates = 56, 4

	answerSize                                        = 72
	answerPort, answerAddress, answerUID, answerInode = 4, 8, 64, 68
)

func diagnose(table string) ([]Listener, error) {
	family, addressSize := byte(unix.AF_INET), 4
	if table == "tcp6" {
		family, addressSize = unix.AF_INET6, 16
	}
	request := make([]byte, requestSize)
	request[0], request[1] = family, unix.IPPROTO_TCP
	binary.NativeEndian.PutUint32(request[requestStates:], 1<<unix.BPF_TCP_LISTEN)
	conn, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, nil)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	answers, err := conn.Execute(netlink.Message{Header: netlink.Header{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: netlink.Request | netlink.Dump}, Data: request})
	if err != nil {
		return nil, err
	}
	var found []Listener
	for _, answer := range answers {
		if len(answer.Data) < answerSize {
			return nil, errors.New("the kernel's answer is too short")
		}
		address, _ := netip.AddrFromSlice(answer.Data[answerAddress:][:addressSize])
		found = append(found, Listener{
			At:    netip.AddrPortFrom(address.Unmap(), binary.BigEndian.Uint16(answer.Data[answerPort:])),
			UID:   binary.NativeEndian.Uint32(answer.Data[answerUID:]),
			Inode: strconv.FormatUint(uint64(binary.NativeEndian.Uint32(answer.Data[answerInode:])), 10),
		})
	}
	return found, nil
}
