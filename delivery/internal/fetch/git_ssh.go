package fetch

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/url"
	"strings"

	"golang.org/x/crypto/ssh"
)

// sshSession runs git-upload-pack over SSH.
type sshSession struct {
	client   *Client
	location location
	signer   ssh.Signer
	known    hostKeys

	hangUp func()
	in     io.Writer
	out    *bufio.Reader
}

func (c *Client) overSSH(l location, s secret) (func() gitSession, error) {
	if len(s["identity"]) == 0 || len(s["known_hosts"]) == 0 {
		return nil, errors.New("SSH needs a Secret with identity, a private key, and known_hosts, as `ssh-keyscan HOST` prints it")
	}
	signer, err := ssh.ParsePrivateKey(s["identity"])
	if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked {
		if signer, err = ssh.ParsePrivateKeyWithPassphrase(s["identity"], []byte(s.text("password"))); err != nil {
			return nil, errors.New("the Secret's identity is locked: give its passphrase as password")
		}
	}
	if err != nil {
		return nil, errors.New("the Secret's identity is not a private key: give the file that does not end in .pub")
	}
	known, err := knownKeys(s["known_hosts"], l)
	if err != nil {
		return nil, err
	}
	return func() gitSession { return &sshSession{client: c, location: l, signer: signer, known: known} }, nil
}

func (s *sshSession) connect(ctx context.Context) (*ssh.Client, error) {
	host := s.location.authority()
	address := net.JoinHostPort(s.location.host, cmp.Or(s.location.port, defaultPorts["ssh"]))
	conn, err := s.client.Guard.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	s.hangUp = func() {
		stop()
		_ = conn.Close()
	}
	errUnknown := fault("the host key of %s is not the one in known_hosts: find out why it changed before you replace it", host)
	secured, channels, requests, err := ssh.NewClientConn(conn, address, &ssh.ClientConfig{
		User:              cmp.Or(s.location.user, "git"),
		Auth:              []ssh.AuthMethod{ssh.PublicKeys(s.signer)},
		HostKeyAlgorithms: s.known.algorithms(),
		HostKeyCallback: func(_ string, _ net.Addr, key ssh.PublicKey) error {
			if !s.known.has(key) {
				return errUnknown
			}
			return nil
		},
	})
	if mismatch, ok := errors.AsType[*ssh.AlgorithmNegotiationError](err); ok && mismatch.What == "host key" {
		return nil, errUnknown
	}
	if err != nil && strings.Contains(err.Error(), "unable to authenticate") {
		return nil, fault("%s refused the Secret's identity: add its public key to the repository, and check the user in the URL", host)
	}
	if err != nil {
		return nil, err
	}
	return ssh.NewClient(secured, channels, requests), nil
}

func (s *sshSession) advertisement(ctx context.Context) (io.Reader, error) {
	client, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	session, err := client.NewSession()
	if err != nil {
		return nil, err
	}
	if s.in, err = session.StdinPipe(); err != nil {
		return nil, err
	}
	out, err := session.StdoutPipe()
	if err != nil {
		return nil, err
	}
	// A location's path holds no quote, even unescaped.
	path, err := url.PathUnescape(s.location.path)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(path, "/~") {
		path = path[1:]
	}
	if err := session.Start("git-upload-pack '" + path + "'"); err != nil {
		return nil, err
	}
	s.out = bufio.NewReader(&meteredReader{out, &budget{limit: s.client.maxSize()}})
	if start, err := s.out.Peek(4); errors.Is(err, io.EOF) || err == nil && len(bytes.Trim(start, "0123456789abcdef")) > 0 {
		return nil, fault("%s did not open the repository: check its path, and that the identity may read it", s.location.authority())
	}
	return s.out, nil
}

func (s *sshSession) upload(_ context.Context, request []byte) (io.Reader, error) {
	_, err := s.in.Write(request)
	s.in = nil
	return s.out, err
}

func (s *sshSession) close() {
	if s.in != nil {
		// Without this goodbye the server logs an error for every poll.
		_, _ = io.WriteString(s.in, "0000")
	}
	if s.hangUp != nil {
		s.hangUp()
	}
}
