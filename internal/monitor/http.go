package monitor

import (
	"bytes"
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// minToken keeps a token from being guessed.
const minToken = 16

// ErrNeedsToken says that others could reach an address.
var ErrNeedsToken = errors.New("off loopback, HTTP needs a token: give --token-file")

// Server answers /healthz, /readyz and /metrics.
type Server struct {
	listener net.Listener
	token    []byte
	health   *Health
}

// Listen takes the path of the file with the token, which only loopback may do without.
func Listen(address, tokenFile string, health *Health) (*Server, error) {
	s := &Server{health: health}
	at, err := net.ResolveTCPAddr("tcp", address)
	switch {
	case err != nil:
		return nil, err
	case tokenFile == "" && !at.IP.IsLoopback():
		return nil, ErrNeedsToken
	case tokenFile != "":
		if s.token, err = os.ReadFile(tokenFile); err != nil {
			return nil, err
		}
		if s.token = bytes.TrimSpace(bytes.TrimPrefix(s.token, []byte("\ufeff"))); len(s.token) < minToken {
			return nil, fmt.Errorf("the token in %s is shorter than %d bytes", tokenFile, minToken)
		}
	}
	s.listener, err = net.ListenTCP("tcp", at)
	return s, err
}

// URL returns where it listens.
func (s *Server) URL() string { return "http://" + s.listener.Addr().String() }

// Serve returns when ctx has ended.
func (s *Server) Serve(ctx context.Context) error {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", s.ready)
	mux.Handle("GET /metrics", s.guard(promhttp.Handler()))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 64 << 10}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// ready answers the kubelet, which has no token, but tells the reasons only to one who has.
func (s *Server) ready(w http.ResponseWriter, r *http.Request) {
	switch problems := s.health.Problems(); {
	case len(problems) == 0:
		fmt.Fprintln(w, "ok")
	case s.admits(r):
		http.Error(w, strings.Join(problems, "\n"), http.StatusServiceUnavailable)
	default:
		http.Error(w, "not ready", http.StatusServiceUnavailable)
	}
}

func (s *Server) admits(r *http.Request) bool {
	given, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	return s.token == nil || subtle.ConstantTimeCompare([]byte(given), s.token) == 1
}

func (s *Server) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !s.admits(r) {
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "this needs the token, as Authorization: Bearer TOKEN", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}
