// An ad server's call to fmserve: one pool of connections, a deadline, and a rate to fall back on.
// It needs Java 17 and Gson:
//
//     java -cp /usr/share/java/gson.jar Caller.java http://127.0.0.1:8000 200

import com.google.gson.Gson;
import com.google.gson.annotations.SerializedName;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

/** Safe for many threads. Make one, and keep it: its HttpClient is the pool. */
public final class Caller {
    private static final Duration ROUND_TRIP = Duration.ofMillis(1); // The network's share of a budget.
    private static final double FALLBACK_RATE = 0.001; // Use a cautious recent click rate.

    public record Auction(Map<String, Object> features, List<String> ads, String unit, String id) {}

    /** A rate for each ad, and the version of the model or "fallback". */
    public record Scores(List<Double> rates, String version) {}

    private static final class Reply {
        String version;

        @SerializedName("p_click")
        List<Double> pClick; // null for an ad that the catalog lacks.
    }

    private final HttpClient client = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    private final Gson gson = new Gson();
    private final URI uri;
    private final String token;

    public Caller(String url, String token) {
        this.uri = URI.create(url + "/predict");
        this.token = token;
    }

    /** It completes within the budget, and never with an exception. */
    public CompletableFuture<Scores> score(Auction auction, Duration budget) {
        var request = HttpRequest.newBuilder(uri)
                .timeout(budget) // This frees the connection, but covers only the wait for the reply's headers.
                .header("X-Deadline-Ms", String.valueOf(budget.minus(ROUND_TRIP).toMillis()))
                .POST(HttpRequest.BodyPublishers.ofString(gson.toJson(auction)));
        if (token != null) {
            request.header("Authorization", "Bearer " + token);
        }
        return client.sendAsync(request.build(), HttpResponse.BodyHandlers.ofString())
                .orTimeout(budget.toMillis(), TimeUnit.MILLISECONDS)
                .thenApply(this::read)
                .exceptionally(error -> {
                    System.err.println("falling back: " + error); // Count these too.
                    return new Scores(Collections.nCopies(auction.ads().size(), FALLBACK_RATE), "fallback");
                });
    }

    private Scores read(HttpResponse<String> response) {
        if (response.statusCode() != 200) {
            throw new IllegalStateException(response.statusCode() + ": " + response.body());
        }
        Reply reply = gson.fromJson(response.body(), Reply.class);
        var rates = reply.pClick.stream().map(p -> Objects.requireNonNullElse(p, FALLBACK_RATE)).toList();
        return new Scores(rates, reply.version);
    }

    public static void main(String[] arguments) {
        var caller = new Caller(arguments[0], System.getenv("FMSERVE_TOKEN"));
        var budget = Duration.ofMillis(Long.parseLong(arguments[1]));
        Map<String, Object> features = Map.of("occupation", "student", "city", "Shanghai", "age", 21);
        var ads = List.of("disney", "loans", "not-in-the-catalog");
        for (int number = 0; number < 5; number++) { // The first may fall back, while the JVM loads its classes.
            var id = "java-" + ProcessHandle.current().pid() + "-" + number;
            Scores scores = caller.score(new Auction(features, ads, "user-17", id), budget).join();
            System.out.println(scores.version() + " " + scores.rates());
        }
    }
}
