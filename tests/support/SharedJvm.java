import java.io.*;
import java.nio.charset.StandardCharsets;
import org.apache.hadoop.fs.FileSystem;
import org.apache.sysds.api.DMLScript;

/** Runs SystemDS once for each line of input: a working folder, a file for the output, and the arguments. */
public class SharedJvm {
    public static void main(String[] none) throws IOException {
        var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var replies = System.out;
        // The logger keeps the stream that it first sees, so that stream stays and its content is cleared.
        var printed = new ByteArrayOutputStream();
        System.setOut(new PrintStream(printed, true, StandardCharsets.UTF_8));
        System.setErr(System.out);
        for (String line; (line = requests.readLine()) != null; ) {
            String[] fields = line.split("\0", 3);
            // Hadoop reads the working folder when it opens a file system.
            System.setProperty("user.dir", fields[0]);
            FileSystem.closeAll();
            printed.reset();
            DMLScript.main(fields[2].split("\0"));
            try (var file = new FileOutputStream(fields[1])) {
                printed.writeTo(file);
            }
            replies.println("finished");
        }
        System.exit(0);
    }
}
