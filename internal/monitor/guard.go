package monitor

import (
	"crypto/subtle"
	"encoding/base64"
	"net"
	"net/http"
	"net/url"
	"strings"
)

const (
	tokenCookie = "stackyard-token"
	// policy lets no text become markup or script, even through a fault in the pages.
	policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'self'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)

func (s *Server) protect(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", policy)
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "same-origin")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		// Any web site can point a name of its own at 127.0.0.1, and then a browser lets it read.
		if host := (&url.URL{Host: r.Host}).Hostname(); s.token == nil && !strings.EqualFold(host, "localhost") && !net.ParseIP(host).IsLoopback() {
			http.Error(w, "without a token, this server answers only as localhost or 127.0.0.1", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (s *Server) admits(r *http.Request) bool {
	given, isBearer := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if cookie, err := r.Cookie(tokenCookie); err == nil && !isBearer {
		decoded, _ := base64.RawURLEncoding.DecodeString(cookie.Value) // what is damaged does not match
		given = string(decoded)
	}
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

// login turns the token into a cookie, as a browser sends no header with a download or a stream of events.
func (s *Server) login(w http.ResponseWriter, r *http.Request) {
	s.guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.SetCookie(w, &http.Cookie{
			Name: tokenCookie, Value: base64.RawURLEncoding.EncodeToString(s.token), Path: "/api/",
			HttpOnly: true, SameSite: http.SameSiteStrictMode, Secure: strings.HasPrefix(r.Header.Get("Origin"), "https:"),
		})
	})).ServeHTTP(w, r)
}
