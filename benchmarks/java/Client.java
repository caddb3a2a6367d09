import agents.Source;
import agentstream.AgentClient;
import agentstream.AgentStream;
import java.util.Map;
import java.util.Scanner;
import java.util.function.LongFunction;
import java.util.stream.LongStream;

/** The Java client's workloads. It answers the harness as ../harness.py describes. */
public final class Client {
    /** Long enough for the JIT to finish, so that it does not take a core from the server in a measured round. */
    private static final double WARM_UP_SECONDS = 6;

    private Client() { }

    public static void main(String[] arguments) {
        try (AgentClient client = AgentClient.connect(arguments[0]); Scanner input = new Scanner(System.in)) {
            Source source = new Source(client);
            Map<String, Rate> workloads = Map.of(
                    "strings", new Rate(source::strings),
                    "two-way", new Rate(count -> source.doubled(
                            AgentStream.<Long>of(() -> LongStream.range(0, count).iterator())).join()));
            while (input.hasNext()) {
                System.out.println(workloads.get(input.next()).measure(Double.parseDouble(input.next())));
            }
        }
    }

    /** Items a second, through the blocking iterator. Each run finds the count that fills the next one's time. */
    private static final class Rate {
        private final LongFunction<AgentStream<?>> open;
        private double perSecond;

        Rate(LongFunction<AgentStream<?>> open) {
            this.open = open;
        }

        double measure(double seconds) {
            if (perSecond == 0) {
                for (double spent = 0; spent < WARM_UP_SECONDS;) {
                    spent += run(100_000);
                }
            }
            run(Math.max(256, (long) (perSecond * seconds)));
            return perSecond;
        }

        private double run(long count) {
            long began = System.nanoTime();
            long got = 0;
            for (var items = open.apply(count).consume().iterator(); items.hasNext(); items.next()) {
                got++;
            }
            double took = (System.nanoTime() - began) / 1e9;
            if (got != count) {
                throw new IllegalStateException("got " + got + " items in place of " + count);
            }
            perSecond = count / took;
            return took;
        }
    }
}
