import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import agentstream.AgentClient;
import agentstream.CommandError;
import agentstream.Disconnected;
import agentstream.ErrorCode;
import agentstream.StreamConsumer;
import com.example.agents.Lab;
import java.io.InputStream;
import java.net.http.HttpClient;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** TLS, and credentials that expire. */
class SecurityTest extends Support {
    @Test
    void tlsIsVerifiedAgainstTheAuthorityThatTheClientIsGiven(@TempDir Path folder) throws Exception {
        Path authority = folder.resolve("ca.pem");
        try (Server secure = new Server(0, authority.toString()); InputStream pem = Files.newInputStream(authority)) {
            assertTrue(secure.url.startsWith("wss://"));
            String refusal = assertThrows(Disconnected.class, () -> AgentClient.connect(secure.url)).getMessage();
            assertTrue(refusal.contains("certif"), refusal);

            KeyStore trusted = KeyStore.getInstance(KeyStore.getDefaultType());
            trusted.load(null);
            trusted.setCertificateEntry("ours", CertificateFactory.getInstance("X.509").generateCertificate(pem));
            TrustManagerFactory trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
            trust.init(trusted);
            SSLContext tls = SSLContext.getInstance("TLS");
            tls.init(null, trust.getTrustManagers(), null);
            HttpClient http = HttpClient.newBuilder().sslContext(tls).build();
            try (AgentClient far = AgentClient.builder(secure.url).httpClient(http).token("ada").connect()) {
                assertEquals("ada", new Lab(far, name).caller().join().get(0));
            }
        }
    }

    @Test
    void aRenewedTokenKeepsAnOrdinaryStreamAndWithoutOneOnlyADurableCallGoesOn() {
        AtomicInteger tokens = new AtomicInteger();
        AtomicReference<String> issued = new AtomicReference<>("ada briefly");
        // The second client's first token expires later, and so tells when the other's has.
        try (AgentClient renews = AgentClient.builder(SERVER.url)
                .token(() -> tokens.incrementAndGet() == 1 ? "ada briefly" : "ada").connect();
                AgentClient far = AgentClient.builder(SERVER.url)
                        .token(() -> Objects.requireNonNull(issued.getAndSet(null), "the issuer is down")).connect()) {
            StreamConsumer<Long> kept = new Lab(renews, name + "kept").count(5000).consume();
            CompletableFuture<Void> ordinary = new Lab(far, name + "waits").wait_();
            StreamConsumer<Long> durable = new Lab(far.durable(), name + "counts").count(5000).consume();
            assertEquals(Optional.of(0L), kept.pull().join());
            assertEquals(Optional.of(0L), durable.pull().join());
            fails(CommandError.class, ErrorCode.UNAUTHORIZED, ordinary);
            issued.set("ada");
            assertEquals(range(1, 5000), durable.toList().join());
            assertEquals(range(1, 5000), kept.toList().join());
            assertEquals(2, tokens.get());
        }
    }
}
