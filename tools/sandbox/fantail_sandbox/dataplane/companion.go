// The parts of the real-proxy tier that need Go.
//
//	companion control HOST API_URL COORDINATOR_URL
//
// is a control server's front: it ends Noise and hands each request to the
// coordinator, passes the API through, and runs a relay and STUN.
//
//	companion echo
//
// answers HTTP on port 8080 and HTTPS on 8443 with its hostname and the scheme.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"

	"golang.org/x/net/http2"
	"tailscale.com/control/controlhttp/controlhttpserver"
	"tailscale.com/derp/derpserver"
	"tailscale.com/net/stunserver"
	"tailscale.com/tailcfg"
	"tailscale.com/types/key"
	"tailscale.com/util/must"
)

func main() {
	switch {
	case len(os.Args) == 5 && os.Args[1] == "control":
		control(os.Args[2], forward(os.Args[3]), forward(os.Args[4]))
	case len(os.Args) == 2 && os.Args[1] == "echo":
		echo()
	default:
		log.Fatal("usage: companion control HOST API_URL COORDINATOR_URL | companion echo")
	}
}

func control(host string, api, coordinator http.Handler) {
	serveTLS(host+":8443", derpserver.Handler(derpserver.New(key.NewNode(), log.Printf)))
	go func() { log.Fatal(stunserver.New(context.Background()).ListenAndServe(host + ":3478")) }()

	private := key.NewMachine()
	mux := http.NewServeMux()
	mux.Handle("/", api)
	mux.HandleFunc("/key", func(w http.ResponseWriter, r *http.Request) {
		json.NewEncoder(w).Encode(tailcfg.OverTLSPublicKeyResponse{PublicKey: private.Public()})
	})
	mux.HandleFunc("/ts2021", func(w http.ResponseWriter, r *http.Request) {
		conn, err := controlhttpserver.AcceptHTTP(r.Context(), w, r, private, nil)
		if err != nil {
			log.Print(err)
			return
		}
		defer conn.Close()
		named := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r.Header.Set("Machine-Key", conn.Peer().String())
			coordinator.ServeHTTP(w, r)
		})
		new(http2.Server).ServeConn(conn, &http2.ServeConnOpts{Handler: named})
	})
	log.Fatal(http.ListenAndServe(host+":8480", mux))
}

func echo() {
	name := must.Get(os.Hostname())
	answer := func(scheme string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, name, " over ", scheme) }
	}
	serveTLS(":8443", answer("https"))
	log.Fatal(http.ListenAndServe(":8080", answer("http")))
}

func forward(target string) http.Handler {
	proxy := httputil.NewSingleHostReverseProxy(must.Get(url.Parse(target)))
	proxy.FlushInterval = -1 // Network maps are streamed.
	return proxy
}

// serveTLS uses a certificate that nobody trusts.
func serveTLS(address string, handler http.Handler) {
	server := &httptest.Server{Listener: must.Get(net.Listen("tcp", address)), Config: &http.Server{Handler: handler}}
	server.StartTLS()
}
