import java.io.BufferedReader;
import java.io.InputStreamReader;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.LocalFileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.sysds.api.DMLScript;

/**
 * Runs SystemDS's command line once for each line of stdin, whose arguments are separated by NUL. A line of one NUL
 * follows each run's output.
 *
 * <p>A Java runtime has no javac, so Janino compiles this. It comes with SystemDS and Spark, and knows no lambdas.
 */
public class ScriptRunner {
    public static void main(String[] options) {
        try {
            if (options.length > 0 && options[0].equals("--spark")) {
                keepSparkContext();
            } else {
                skipChmod();
            }
            BufferedReader requests = new BufferedReader(new InputStreamReader(System.in, "UTF-8"));
            for (String line = requests.readLine(); line != null; line = requests.readLine()) {
                DMLScript.main(line.split("\0"));
                System.out.println("\n\0");
            }
            System.exit(0);
        } catch (Throwable error) {
            // Such as OutOfMemoryError. The engine's threads would keep the JVM alive.
            error.printStackTrace();
            System.exit(1);
        }
    }

    /** SystemDS stops Spark when its last run ends, so count one that never does. The class needs Spark's jars. */
    private static void keepSparkContext() throws Exception {
        Class.forName("org.apache.sysds.runtime.controlprogram.context.SparkExecutionContext")
            .getMethod("enterSparkExecution", new Class[0])
            .invoke(null, new Object[0]);
    }

    /** Hadoop starts `chmod` for every file that it writes. It caches a file system, so SystemDS gets this one. */
    private static void skipChmod() throws Exception {
        Configuration settings = new Configuration();
        settings.setClassLoader(FilesWithoutChmod.class.getClassLoader());
        settings.setClass("fs.file.impl", FilesWithoutChmod.class, FileSystem.class);
        FileSystem.getLocal(settings);
    }

    public static class FilesWithoutChmod extends LocalFileSystem {
        public FilesWithoutChmod() {
            super(new RawFilesWithoutChmod());
        }
    }

    public static class RawFilesWithoutChmod extends RawLocalFileSystem {
        public void setPermission(Path path, FsPermission permission) {}
    }
}
