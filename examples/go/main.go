// An ad server's call to fmserve: one pool of connections, a deadline, and a rate to fall back on.
//
//	go run main.go http://127.0.0.1:8000 20
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"time"
)

const (
	roundTrip    = time.Millisecond // The network's share of a budget.
	fallbackRate = 0.001            // Use a cautious recent click rate.
)

type Auction struct {
	Features map[string]any `json:"features"`
	Ads      []string       `json:"ads"`
	Unit     string         `json:"unit,omitempty"`
	ID       string         `json:"id,omitempty"`
}

type reply struct {
	Version string     `json:"version"`
	PClick  []*float64 `json:"p_click"` // nil for an ad that the catalog lacks.
}

// Scorer is safe for many goroutines. Make one, and keep it.
type Scorer struct {
	url, token string
	client     *http.Client
}

func NewScorer(url, token string) *Scorer {
	// Go keeps only two idle connections to a host unless it is told otherwise.
	pool := &http.Transport{MaxIdleConnsPerHost: 64, MaxConnsPerHost: 64, IdleConnTimeout: 90 * time.Second}
	return &Scorer{url, token, &http.Client{Transport: pool}}
}

// Score always gives, within the budget, a rate for each ad, and the version of the model or "fallback".
func (s *Scorer) Score(auction Auction, budget time.Duration) (rates []float64, version string) {
	answer, err := s.ask(auction, budget)
	if err != nil {
		log.Printf("falling back: %v", err) // Count these too.
		answer = reply{"fallback", make([]*float64, len(auction.Ads))}
	}
	for _, p := range answer.PClick {
		if p == nil {
			rates = append(rates, fallbackRate)
		} else {
			rates = append(rates, *p)
		}
	}
	return rates, answer.Version
}

func (s *Scorer) ask(auction Auction, budget time.Duration) (answer reply, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), budget)
	defer cancel()
	body, err := json.Marshal(auction)
	if err != nil {
		return answer, err
	}
	request, err := http.NewRequestWithContext(ctx, "POST", s.url+"/predict", bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	request.Header.Set("X-Deadline-Ms", fmt.Sprint((budget - roundTrip).Milliseconds()))
	if s.token != "" {
		request.Header.Set("Authorization", "Bearer "+s.token)
	}
	response, err := s.client.Do(request)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	// A connection goes back to the pool only once its reply has been read to the end.
	if body, err = io.ReadAll(response.Body); err != nil {
		return answer, err
	}
	if response.StatusCode != http.StatusOK {
		return answer, fmt.Errorf("%s: %s", response.Status, body)
	}
	err = json.Unmarshal(body, &answer)
	return answer, err
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("give the server's URL, and an auction's budget in milliseconds")
	}
	budget, err := time.ParseDuration(os.Args[2] + "ms")
	if err != nil {
		log.Fatal(err)
	}
	scorer := NewScorer(os.Args[1], os.Getenv("FMSERVE_TOKEN"))
	for number := 0; number < 5; number++ {
		rates, version := scorer.Score(Auction{
			Features: map[string]any{"occupation": "student", "city": "Shanghai", "age": 21},
			Ads:      []string{"disney", "loans", "not-in-the-catalog"},
			Unit:     "user-17",
			ID:       fmt.Sprint("go-", os.Getpid(), "-", number),
		}, budget)
		fmt.Println(version, rates)
	}
}
